rdma_rpcping(1)

# NAME

rdma_rpcping - find out whether NFS or another RPC program answers over RDMA

# SYNOPSIS

*rdma_rpcping* [_options_] _ADDRESS_ [_PROGRAM_ [_VERSION_]]++
*rdma_rpcping* *--listen* _ADDRESS_ [*--tcp* _PORT_]++
*rdma_rpcping* *--sweep* _ADDRESS_++
*rdma_rpcping* *--devices*

# DESCRIPTION

Calls procedure 0 of NFS, or of _PROGRAM_, once a second until it is
interrupted. _PROGRAM_ is a number or a name from /etc/rpc. Without a _VERSION_
it finds those that are served, and calls the highest. It prints what the two
ends agreed on, a line for each reply, and a summary.

A failure is reported with its stage, its likely cause and the next step.

# OPTIONS

*-c* _COUNT_, *--duration* _TIME_
	Stop after that many calls, or that long. Calls then go at full speed and
	stop at the first error, unless there is an interval.

*-i* _TIME_
	The interval between calls.

*-W* _TIME_
	How long to wait for the name server, for the connection, and for each
	reply. The default is 5s.

*-4*, *-6*
	Use only IPv4, or IPv6.

*-q*
	Print only the summary.

*--json*
	Print one JSON object and nothing else on standard output, also on failure.

*-o* _OPTIONS_
	See *rpcrdma*(7). *-o help* lists them.

*--devices*
	List this host's RDMA devices with their addresses, or why they cannot be
	used.

*--listen*
	Answer procedure 0 of any program at _ADDRESS_, and serve the options below.
	Say on standard error why a peer or a call is refused.

*--tcp* _PORT_
	Have a listener serve plain TCP there too, for a sweep to compare with.

*--op* read|write|echo, *--size* _SIZE_
	Have each call move that many bytes, 4K by default, from, to, or to and from
	a listener.

*--depth* _N_
	Keep that many calls in flight.

*--verify*
	Check every byte.

*--sweep*
	Try sizes from 0 to 4M, or to *--size*, against a listener. Print the speed
	of each and its path: inline, chunk or long.

*--help*, *--version*
	Print a summary of these options, or the version.

# EXIT STATUS

0 if every call was answered, 1 if not, 2 for a usage error.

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
