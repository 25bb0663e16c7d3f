rdma_rpcping(1)

# NAME

rdma_rpcping - find out whether NFS or another RPC program answers over RDMA

# SYNOPSIS

*rdma_rpcping* [_options_] _ADDRESS_ [_PROGRAM_ [_VERSION_]]++
*rdma_rpcping* *--listen* _ADDRESS_ [*--tcp* _PORT_]++
*rdma_rpcping* *--sweep* _ADDRESS_++
*rdma_rpcping* *--devices*

# DESCRIPTION

*rdma_rpcping* calls procedure 0 of NFS, or of _PROGRAM_, once a second until it
is interrupted. _PROGRAM_ is a number or a name from /etc/rpc. If you give no
_VERSION_, it finds the versions that are served and calls the highest. It prints
what the two ends agreed on, a line for each reply, and a summary.

After a failure, it prints the stage that failed, the likely cause and what to do
next.

# OPTIONS

*-c* _COUNT_, *--duration* _TIME_
	Stop after that many calls, or after that time. Calls then go at full speed
	and stop at the first error, unless you also give *-i*.

*-i* _TIME_
	The interval between calls.

*-W* _TIME_
	How long to wait for the name server, for the connection, and for each
	reply. The default is 5s.

*-4*, *-6*
	Use only IPv4, or only IPv6.

*-q*
	Print only the summary.

*--json*
	Print one JSON object and nothing else on standard output, even after a
	failure.

*-o* _OPTIONS_
	Set the options of *rpcrdma*(7). *-o help* lists them.

*--devices*
	List this host's RDMA devices with their addresses. If a device cannot be
	used, say why.

*--listen*
	Be the server: listen at _ADDRESS_, and answer procedure 0 of any program and
	the calls of *--op* and *--sweep*. When a peer or a call is refused, say why
	on standard error.

*--tcp* _PORT_
	With *--listen*, also serve plain TCP on _PORT_. A sweep then compares RDMA
	with TCP.

*--op* read|write|echo, *--size* _SIZE_
	Make each call read _SIZE_ bytes from a listener, write them to it, or do both.
	The default size is 4K.

*--depth* _N_
	Keep that many calls in flight.

*--verify*
	Check that every byte arrives unchanged.

*--sweep*
	Try sizes from 0 to 4M, or to *--size*, against a listener. For each size, print
	the speed and how the data travelled: inline, chunk or long.

*--help*, *--version*
	Print a summary of these options, or the version.

# EXIT STATUS

0 if every call was answered, 1 if a call or the connection failed, and 2 for a
usage error.

# EXAMPLES

```
rdma_rpcping server
rdma_rpcping -c 3 [2001:db8::1]:20050 mountd 3
rdma_rpcping --listen :20050 --tcp 20051
rdma_rpcping --sweep server:20050
```

# SEE ALSO

*rpcrdma*(7), *rpcinfo*(8), *rping*(1), and rdma_rpcping.md and
troubleshooting.md in the manual.
