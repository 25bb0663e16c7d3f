rpcrdma-gateway(1)

# NAME

rpcrdma-gateway - join RPC-over-RDMA to ONC RPC on TCP

# SYNOPSIS

*rpcrdma-gateway* *--listen* rdma://_ADDRESS_ *--to* tcp://_ADDRESS_ [_FLAGS_]++
*rpcrdma-gateway* *--listen* tcp://_ADDRESS_ *--to* rdma://_ADDRESS_ [_FLAGS_]

# DESCRIPTION

The gateway lets RDMA clients reach a server on TCP, or lets TCP clients reach
an RDMA server. The default port is 20049 for rdma and 2049 for tcp.

The server sees the gateway's address, so *every peer that is admitted has the
gateway's export rights*. By default, only loopback peers are admitted. List
other networks in the option *allow*, or in a file with *--allow-file*.

The gateway recognises calls that are resent after a reconnect. The server
cannot, because it sees each RDMA connection as a new client. A resent REMOVE
gets its first reply, and a resent WRITE waits for its original. A gateway that
restarts loses the replies that it has kept, as a server does.

The gateway's resident size stays within *process_memory*, plus 16 MiB, plus up
to 1 MiB for each connection. Messages that are too large for that limit still
pass, one at a time.

# OPTIONS

*-o* _OPTIONS_
	Set options, as in allow=192.0.2.0/24,resvport. *-o help* and *rpcrdma*(7)
	list them all. *resvport*, *insecure* and *proxy* affect who gets in. For
	*proxy*, Ganesha 6 needs the gateway's address in its HAProxy_Hosts.

*--allow-file* _FILE_
	Admit the networks in _FILE_, in place of the option *allow*. Write one
	network or address on each line. Comments start with #. The word *any* admits
	everyone, and a file that lists no network admits nobody.

*--version*
	Print the version.

*-h*, *--help*
	Print a summary.

# SIGNALS

*SIGTERM*, *SIGINT*
	Exit once the calls in progress are answered, or after *drain_timeout*.

*SIGHUP*
	Read _FILE_ again, and disconnect the peers that it no longer admits. If a
	line is not understood, the gateway names it on standard error, and the old
	list stays in force. Without *--allow-file*, nothing changes.

*SIGUSR1*
	Print the counters as one line of JSON.

# EXIT STATUS

0 after SIGTERM or SIGINT. 1 if the gateway cannot start. 2 for a usage error,
or for a mistake in _FILE_ at the start.

# FILES

/etc/default/rpcrdma-gateway
	Sets LISTEN, TO, FLAGS and RPCRDMA_OPTIONS for rpcrdma-gateway.service. Each
	is optional. *systemctl reload rpcrdma-gateway* sends SIGHUP.

# EXAMPLES

```
rpcrdma-gateway --listen rdma://:20049 --to tcp://127.0.0.1 \\
    -o allow=192.0.2.0/24
```

# SEE ALSO

*rpcrdma*(7), *rdma_rpcping*(1), and rpcrdma-gateway.md in the manual.
