rpcrdma-run(1)

# NAME

rpcrdma-run - run an unmodified libtirpc or libnfs program on RDMA

# SYNOPSIS

*rpcrdma-run* [*-o* _OPTIONS_] _COMMAND_...

# DESCRIPTION

*rpcrdma-run* adds preload.so to LD_PRELOAD, adds _OPTIONS_ to RPCRDMA_OPTIONS,
and executes _COMMAND_. A client then connects over RDMA where it would use TCP.
A server listens on RDMA in addition to TCP. The RDMA listener has the address
and the interface of the TCP socket, and admits no new peer once that socket is
closed.

A server takes port 20049, or a free port if 20049 is taken. A client asks the
server over TCP for its RDMA port, and uses 20049 if no answer comes.

A libnfs mount, as made by *nfs-cp* or QEMU, moves to RDMA if the server offers
RDMA. Otherwise the mount stays on TCP, and one line in the log says why. With
*fallback=off*, the mount fails instead.

*rpcrdma*(7) lists all options. The most useful here are *port*, *programs*,
*fallback*, *rpcbind* and *reply_size*.

*rpcrdma-run* cannot move a program that is set-user-ID, is linked statically or
has its own RPC code. Do not use it on a program of libntirpc, such as
NFS-Ganesha.

# EXIT STATUS

The exit status of _COMMAND_. It is 125 if rpcrdma-run itself fails, 126 if
_COMMAND_ cannot be run, and 127 if _COMMAND_ is not found.

# EXAMPLES

```
rpcrdma-run -o programs=mountd showmount -e server
rpcrdma-run nfs-cp disk.img nfs://server/export/disk.img
```

# SEE ALSO

*rpcrdma*(7), *rdma_rpcping*(1), and rpcrdma-run.md in the manual.
