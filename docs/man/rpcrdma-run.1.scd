rpcrdma-run(1)

# NAME

rpcrdma-run - run an unmodified libtirpc or libnfs program on RDMA

# SYNOPSIS

*rpcrdma-run* [*-o* _OPTIONS_] _COMMAND_...

# DESCRIPTION

Adds preload.so to LD_PRELOAD and _OPTIONS_ to RPCRDMA_OPTIONS, and becomes
_COMMAND_. Its clients then connect over RDMA where they would use TCP, and its
servers listen on RDMA beside TCP. RDMA follows the TCP socket's address and
interface, and admits no new peer once that socket is closed.

A client asks its server over TCP where it listens on RDMA, and takes port 20049
if no answer comes. A server takes port 20049, or a free one if that is taken.

A mount of libnfs, as by *nfs-cp* or QEMU, moves to RDMA if its server has that.
Otherwise it stays on TCP with one line in the log, unless *fallback=off* is
given.

*rpcrdma*(7) has all options. Those that matter most are *port*, *programs*,
*fallback*, *rpcbind* and *reply_size*.

It cannot move a program that is set-user-ID, is linked statically or has RPC
code of its own. Do not use it on programs of libntirpc, such as NFS-Ganesha.

# EXIT STATUS

That of _COMMAND_; 125 if rpcrdma-run itself fails, 126 if _COMMAND_ cannot be
run, 127 if it is not found.

# EXAMPLES

```
rpcrdma-run -o programs=mountd showmount -e server
rpcrdma-run nfs-cp disk.img nfs://server/export/disk.img
```

# SEE ALSO

*rpcrdma*(7), *rdma_rpcping*(1), and rpcrdma-run.md in the manual.
