rpcrdma_clnt_create(3)

# NAME

rpcrdma_clnt_create, rpcrdma_svc_create - libtirpc handles on RPC-over-RDMA

# SYNOPSIS

```
#include <rpcrdma/tirpc.h>

CLIENT* rpcrdma_clnt_create(const char* address, rpcprog_t program,
                            rpcvers_t version, const char* options);
SVCXPRT* rpcrdma_svc_create(const char* address, const char* options);
const char* rpcrdma_last_error(void);
```

Compile and link with the flags of *pkg-config rpcrdma-tirpc*.

# DESCRIPTION

*rpcrdma_clnt_create*() takes the place of *clnt_create*(). Any number of
threads may call on the handle at once.

*rpcrdma_svc_create*() takes the place of *svc_vc_create*(). Follow it with
*svc_reg*(), with a null netconfig, and *svc_run*().

See *rpcrdma*(7) for _address_ and _options_, which may be NULL. Unless the
server uses this library too, the reply of a program other than NFS has to fit
the option *reply_size*, about 1 MiB. Unless you give that option, a call
whose result routine reads at most a number offers no room.

Calls with a zero timeout go on after *clnt_call*() has returned. *clnt_destroy*()
and *exit*(3) wait for them. If one fails, a later call gives RPC_CANTSEND.

The header describes the other functions: for zero copy, callbacks, counters
and the log.

# RETURN VALUE

The handle, or NULL with *rpc_createerr* set for a client and *errno* for a
server. *rpcrdma_last_error*() then gives the cause and the remedy.

# SEE ALSO

*rpcrdma*(7), *rpcrdma-run*(1), *rpc*(3t), and libtirpc.md in the manual.
