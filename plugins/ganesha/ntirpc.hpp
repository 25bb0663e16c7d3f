// What the module uses of libntirpc.
#pragma once

// So that an svc_req of our own has room for either layout.
#define USE_RPC_RDMA 1  // NOLINT(*-macro-usage, *-macro-to-enum)

// Not all of their declarations say so.
extern "C" {
#include "ganesha/layout.h"
}
#include <version.h>

// What moves from one layout to the other is reached only through layout().
#undef SVC_REF
#undef SVC_RELEASE
#undef SVC_DESTROY
#undef SVCAUTH_RELEASE
#pragma GCC poison xp_local xp_remote xp_proxy xp_lock xp_fd xp_type xp_refcnt xp_flags
#pragma GCC poison rq_auth rq_ap1 rq_ap2 rq_resume_cb rq_wpe rq_msg rq_refcnt

namespace rpcrdma::ganesha {

/// Finds the layout of this process's libntirpc, from a transport that svc_vc_ncreatef() has just
/// made of `socket`. Throws Failure if it is none that the module knows.
void prove_layout(const SVCXPRT& listener, int socket);
/// Only after prove_layout().
const ntirpc_layout& layout();
/// The version and the layout, for the log.
const char* ntirpc_name();

}  // namespace rpcrdma::ganesha
