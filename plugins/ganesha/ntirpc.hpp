// What the module uses of libntirpc. Every reference is weak, since it is preloaded into whatever
// starts Ganesha too.
#pragma once

// Not all of their declarations say so.
extern "C" {
#include <rpc/rpc.h>
#include <rpc/svc_auth.h>
#include <rpc/svc_rqst.h>
}
#include <version.h>

#pragma weak __ntirpc_pkg_params
#pragma weak svc_fd_ncreatef
#pragma weak svc_resume
#pragma weak svc_rqst_evchan_reg
#pragma weak svc_rqst_new_evchan
#pragma weak svc_xprt_trace
