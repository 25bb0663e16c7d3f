rpcrdma-gateway(1)

# NAME

rpcrdma-gateway - join RPC-over-RDMA to ONC RPC on TCP

# SYNOPSIS

*rpcrdma-gateway* *--listen* rdma://_ADDRESS_ *--to* tcp://_ADDRESS_ [*-o* _OPTIONS_]++
*rpcrdma-gateway* *--listen* tcp://_ADDRESS_ *--to* rdma://_ADDRESS_ [*-o* _OPTIONS_]

# DESCRIPTION

Gives a server on TCP an RDMA front, or lets TCP clients reach an RDMA server.
The port is 20049 for rdma and 2049 for tcp unless you name one.

The server sees the gateway's address, so *every peer that is admitted has the
gateway's export rights*. Only loopback peers are, until the option *allow*
lists networks. *rpcrdma*(7) has all options; see also *resvport*, *insecure*
and *proxy* there.

The server sees each RDMA connection as a new client, so the gateway itself
recognises calls that are resent after a reconnect. A resent REMOVE gets its
first reply, and a resent WRITE waits for its original. A gateway that restarts
forgets those replies, as a server does.

The resident size stays within *process_memory*, plus 16 MiB, plus up to 1 MiB
for each connection. A single message that is too large for that passes alone.

# SIGNALS

*SIGTERM*, *SIGINT*
	Exit once the calls in progress are answered, or after *drain_timeout*.

*SIGUSR1*
	Print the counters as one line of JSON.

# EXIT STATUS

0 after a signal to exit, 1 if it cannot start, 2 for a usage error.

# FILES

/etc/default/rpcrdma-gateway
	May set LISTEN, TO and RPCRDMA_OPTIONS for rpcrdma-gateway.service.

# EXAMPLES

```
rpcrdma-gateway --listen rdma://:20049 --to tcp://127.0.0.1 \\
    -o allow=192.0.2.0/24
```

# SEE ALSO

*rpcrdma*(7), *rdma_rpcping*(1), and rpcrdma-gateway.md in the manual.
