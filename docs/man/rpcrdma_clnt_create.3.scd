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

*rpcrdma*(7) describes _address_ and _options_. _options_ may be NULL.

If the server does not run this library, the reply of a program other than NFS
must fit into *reply_size*, an option whose default is about 1 MiB. A call whose
result routine reads at most one number offers no room for a long reply, unless
you set *reply_size* explicitly.

A call with a zero timeout goes on after *clnt_call*() has returned.
*clnt_destroy*() and *exit*(3) wait for such calls. If one of them fails, a later
call returns RPC_CANTSEND.

The header describes the other functions, which are for zero copy, callbacks,
counters and the log.

# RETURN VALUE

Both functions return the handle, or NULL after a failure.
*rpcrdma_clnt_create*() then sets *rpc_createerr*, and *rpcrdma_svc_create*() sets
*errno*. *rpcrdma_last_error*() returns the cause and the remedy.

# SEE ALSO

*rpcrdma*(7), *rpcrdma-run*(1), *rpc*(3t), and libtirpc.md in the manual.
