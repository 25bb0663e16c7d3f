rpcrdma-stat(1)

# NAME

rpcrdma-stat - show the connections and rates of processes that use rpcrdma

# SYNOPSIS

*rpcrdma-stat* [*-i* _SECONDS_ [*-c* _COUNT_]] [*--json*] [_PID_...]

*rpcrdma-stat* *--prometheus* [_PID_...]

# DESCRIPTION

Shows the listeners and connections of each _PID_: the peer, fabric, device,
state and age, the credits in use and granted, the calls and bytes, and the last
error. For each process it also shows locked and bulk memory beside their
limits, and the peers that were turned away. Where the figures point to a cause,
a line that starts with *hint:* names the cause and the remedy.

Without a _PID_, it shows every process that you may read. You may read your own
processes, and root may read all. A process that has changed its user, as many
daemons do, can be read only by root.

Nothing has to be switched on, and a process that is stopped or hung can be read
too. A process that runs with the option *stats=off* cannot be read.

# OPTIONS

*-i*, *--interval* _SECONDS_
	Every _SECONDS_, show the calls that have ended, by program and procedure:
	calls and kilobytes a second, errors, and the mean time. For calls that the
	process has sent, the wait for a credit or for memory is shown apart from
	the round trip.

*-c*, *--count* _COUNT_
	Stop after _COUNT_ intervals.

*--json*
	Print JSON, one line for each report.

*--prometheus*
	Print metrics for the textfile collector of node_exporter.

*-h*, *--help*
	Show the usage.

*--version*
	Show the version.

# EXIT STATUS

0 on success. 1 if a _PID_ could not be read, or if the figures of any process
were damaged or incomplete; the other processes are still shown. 2 for wrong
usage.

# EXAMPLES

```
sudo rpcrdma-stat
sudo rpcrdma-stat -i 5 "$(pidof ganesha.nfsd)"
```

# SEE ALSO

*rpcrdma*(7), *rdma_rpcping*(1), *nfsiostat*(8), *ss*(8), and rpcrdma-stat.md in
the manual.
