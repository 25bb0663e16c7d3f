/*
 * RPC-over-RDMA for programs that use libtirpc: create the handle here, and go on as ever.
 *
 * An address is `host`, `host:port`, `[IPv6]:port`, a bare IPv6 address or, for a server, `:port`;
 * the default port is 20049. Options are as for `mount -o`; NULL means the defaults.
 *
 * The functions that return int give 0 or a negative errno value. For a handle of another
 * transport that is -ENOTSUP and nothing happens, so one program can serve for TCP too.
 */
#ifndef RPCRDMA_TIRPC_H
#define RPCRDMA_TIRPC_H

#include <rpc/rpc.h>
#include <rpcrdma/transport.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Any number of threads may call on the handle at once. NULL on failure, with rpc_createerr set. */
CLIENT* rpcrdma_clnt_create(const char* address, rpcprog_t program, rpcvers_t version,
                            const char* options);

/* Follow it with svc_reg(xprt, ..., NULL) and svc_run(). NULL on failure, with errno set. */
SVCXPRT* rpcrdma_svc_create(const char* address, const char* options);

/* In place of that svc_reg(), for a server that may be given the option `rpcbind`: it then also
   makes the entry there, which goes with svc_destroy() or exit(). */
int rpcrdma_svc_reg(SVCXPRT* xprt, rpcprog_t program, rpcvers_t version,
                    void (*dispatch)(struct svc_req*, SVCXPRT*));

/* The cause and the remedy of this thread's last failure in this library. */
const char* rpcrdma_last_error(void);

/* As set_log() in <rpcrdma/transport.h>, but with this library's own lines too. */
void rpcrdma_set_log(int priority, void (*sink)(void* context, int priority, const char* line),
                     void* context);

/* See <rpcrdma/binding.h>. The description is copied. */
int rpcrdma_clnt_describe(CLIENT* client, const struct rpcrdma_program* program);
int rpcrdma_svc_describe(SVCXPRT* xprt, const struct rpcrdma_program* program);

/* Announces memory that stays mapped until it is unregistered or the handle destroyed. An opaque
   argument that lies in it is sent from there, so it must not change until its call returns. */
int rpcrdma_clnt_register(CLIENT* client, void* data, size_t size);
int rpcrdma_clnt_unregister(CLIENT* client, void* data);

/* Has the bulk result of this thread's next call on `client` placed in `buffer`. Preset the
   result's pointer to it, as stubs from `rpcgen -M` allow, and nothing is copied; clear the
   pointer again before clnt_freeres(). A result over `capacity` fails the call; a string's NUL
   counts. */
int rpcrdma_clnt_announce(CLIENT* client, void* buffer, size_t capacity);

/* Each fills in up to `count` counters and returns how many there are. `xprt` is the one that a
   dispatch routine was given. */
size_t rpcrdma_clnt_counters(CLIENT* client, struct rpcrdma_counter* counters, size_t count);
size_t rpcrdma_svc_counters(SVCXPRT* xprt, struct rpcrdma_counter* counters, size_t count);

/* What the ends agreed on; `generation` grows with each reconnect. It is valid until this thread
   calls either function again. NULL for a handle of another transport, or without a connection. */
const struct rpcrdma_info* rpcrdma_clnt_info(CLIENT* client);
const struct rpcrdma_info* rpcrdma_svc_info(SVCXPRT* xprt);

/* Serves the server's callbacks (RFC 8167) with an ordinary dispatch routine. It runs on a thread
   of the handle's own, and may make calls on it but not destroy it. */
int rpcrdma_clnt_serve(CLIENT* client, rpcprog_t program, rpcvers_t version,
                       void (*dispatch)(struct svc_req*, SVCXPRT*));

/* Runs `lost` on that thread whenever the connection has been lost, or another path has become
   primary. The next call connects again if it has to; an NFSv4.1 client makes that call
   BIND_CONN_TO_SESSION, from here if it likes. */
int rpcrdma_clnt_on_disconnect(CLIENT* client, void (*lost)(CLIENT*, void*), void* context);

/* From a dispatch routine: a handle that calls back the client whose request that is. It can be
   used there and then, or from any thread later, and has to be destroyed. Its calls fail once the
   connection has ended. NULL on failure, with rpc_createerr set. */
CLIENT* rpcrdma_svc_callback(SVCXPRT* xprt, rpcprog_t program, rpcvers_t version);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
