#include "ganesha/layout.h"

#include <string.h>
#include <sys/socket.h>

/* The address points into itself, which no other layout does by chance. `xp_fd` and what follows
   lie behind every field that a build can add. */
static bool fits_listener(const SVCXPRT* listener, int socket) {
  struct sockaddr_storage bound;
  socklen_t size = sizeof bound;
  const struct rpc_address* local = &listener->xp_local;
  return getsockname(socket, (struct sockaddr*)&bound, &size) == 0 && local->nb.buf == &local->ss &&
         local->nb.len == size && memcmp(&local->ss, &bound, size) == 0 &&
         listener->xp_fd == socket && listener->xp_type == XPRT_TCP_RENDEZVOUS &&
         listener->xp_refcnt > 0 && (listener->xp_flags & SVC_XPRT_FLAG_INITIALIZED) != 0;
}

/* Ganesha zeroes a request, and then sets its last field. */
static bool fits_request(const struct svc_req* request) {
  return request->rq_refcnt == 1;
}

static struct rpc_address* local_address(SVCXPRT* transport) {
  return &transport->xp_local;
}

static struct rpc_address* remote_address(SVCXPRT* transport) {
  return &transport->xp_remote;
}

static void ref(SVCXPRT* transport) {
  SVC_REF(transport, SVC_REF_FLAG_NONE);
}

static void release(SVCXPRT* transport) {
  SVC_RELEASE(transport, SVC_RELEASE_FLAG_NONE);
}

static void destroy(SVCXPRT* transport) {
  SVC_DESTROY(transport);
}

static const struct rpc_msg* message(const struct svc_req* request) {
  return &request->rq_msg;
}

static bool is_authenticated(const struct svc_req* request) {
  return request->rq_auth != NULL;
}

static void release_auth(struct svc_req* request) {
  if (is_authenticated(request)) {
    SVCAUTH_RELEASE(request);
  }
}

static void resume(struct svc_req* request, svc_req_fun_t action) {
  request->rq_resume_cb = action;
  svc_resume(request);
}

const struct ntirpc_layout LAYOUT_NAME = {
    .fits_listener = fits_listener,
    .fits_request = fits_request,
    .local_address = local_address,
    .remote_address = remote_address,
    .ref = ref,
    .release = release,
    .destroy = destroy,
    .message = message,
    .is_authenticated = is_authenticated,
    .release_auth = release_auth,
    .resume = resume,
};
