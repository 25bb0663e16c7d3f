/* The fields of libntirpc's structures whose place depends on how libntirpc was built.
 *
 * With USE_RPC_RDMA, which is Ganesha's default but not Debian's, libntirpc 6 has further fields
 * amid SVCXPRT and svc_req, under the same soname and symbol version. So layout.c is compiled once
 * for each layout. It is in C because C++ allows a program only one definition of a structure.
 */
#ifndef RPCRDMA_GANESHA_LAYOUT_H
#define RPCRDMA_GANESHA_LAYOUT_H

#include <rpc/rpc.h>
#include <rpc/svc_auth.h>
#include <rpc/svc_rqst.h>

/* Every reference is weak, since the module is preloaded into whatever starts Ganesha too. */
#pragma weak __ntirpc_pkg_params
#pragma weak svc_fd_ncreatef
#pragma weak svc_resume
#pragma weak svc_rqst_evchan_reg
#pragma weak svc_rqst_new_evchan
#pragma weak svc_xprt_trace

struct ntirpc_layout {
  /* These two write nothing and follow no pointer, so they are safe with the wrong layout. */

  /* Whether a transport that svc_vc_ncreatef() has just made of `socket` has this layout. */
  bool (*fits_listener)(const SVCXPRT* listener, int socket);
  /* Whether a request that Ganesha has just allocated has it. */
  bool (*fits_request)(const struct svc_req* request);

  struct rpc_address* (*local_address)(SVCXPRT* transport);
  struct rpc_address* (*remote_address)(SVCXPRT* transport);
  /* SVC_REF, SVC_RELEASE and SVC_DESTROY. */
  void (*ref)(SVCXPRT* transport);
  void (*release)(SVCXPRT* transport);
  void (*destroy)(SVCXPRT* transport);

  const struct rpc_msg* (*message)(const struct svc_req* request);
  bool (*is_authenticated)(const struct svc_req* request);
  /* SVCAUTH_RELEASE, if the request has been authenticated. */
  void (*release_auth)(struct svc_req* request);
  /* Has one of libntirpc's threads pass `request` to `action`. */
  void (*resume)(struct svc_req* request, svc_req_fun_t action);
};

extern const struct ntirpc_layout ntirpc_layout_without_rdma;
extern const struct ntirpc_layout ntirpc_layout_with_rdma;

#endif
