#include "tirpc/probe_server.hpp"

#include <array>
#include <cstring>
#include <vector>

#include "base/address.hpp"
#include "support/clients.hpp"

namespace rpcrdma::test {

const rpcrdma_program& probe_description() {
  constexpr rpcrdma_field end{RPCRDMA_END, 0};
  static constexpr std::array data{rpcrdma_field{RPCRDMA_BULK, 4 << 20}, end};
  static constexpr std::array count{rpcrdma_field{RPCRDMA_COUNT, 0}, end};
  static constexpr std::array word{rpcrdma_field{RPCRDMA_FIXED, 4}, end};
  static constexpr auto procedures = std::to_array<rpcrdma_procedure>({
      {PROBE_ECHO, data.data(), data.data(), RPCRDMA_IDEMPOTENT},
      {PROBE_READ, count.data(), data.data(), RPCRDMA_IDEMPOTENT},
      {PROBE_WRITE, data.data(), word.data(), RPCRDMA_IDEMPOTENT},
  });
  static constexpr rpcrdma_program program{PROBE, PROBE_V2, procedures.data(), procedures.size()};
  return program;
}

ProbeState& probe_state() {
  static ProbeState state;
  return state;
}

}  // namespace rpcrdma::test

using rpcrdma::test::probe_state;

bool_t probe_echo_2_svc(blob* data, blob* result, svc_req*) {
  ++probe_state().runs;
  *result = *data;
  return TRUE;
}

bool_t probe_read_2_svc(u_int* size, blob* result, svc_req*) {
  static std::vector<char> data;
  data.resize(std::max<std::size_t>(data.size(), *size), 'r');
  *result = {*size, data.data()};
  return TRUE;
}

bool_t probe_write_2_svc(blob* data, u_int* result, svc_req*) {
  *result = data->blob_len;
  return TRUE;
}

bool_t probe_who_2_svc(void*, caller* result, svc_req* request) {
  const rpcrdma::Address peer(
      static_cast<const sockaddr*>(svc_getrpccaller(request->rq_xprt)->buf));
  if (std::memcmp(svc_getcaller(request->rq_xprt), peer.get(), peer.size()) != 0) {
    svcerr_systemerr(request->rq_xprt);
    return FALSE;
  }
  thread_local std::string transport;
  transport = rpcrdma::test::transport_of(request->rq_xprt);
  const bool has_uid = request->rq_cred.oa_flavor == AUTH_SYS;
  *result = {has_uid ? static_cast<const authunix_parms*>(request->rq_clntcred)->aup_uid : 0,
             static_cast<u_int>(peer.family()), peer.port(), transport.data()};
  return TRUE;
}

bool_t probe_wait_2_svc(void*, void*, svc_req*) {
  ++probe_state().runs;
  while (!probe_state().gate_is_open) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return TRUE;
}

bool_t probe_note_2_svc(letter* note, void*, svc_req*) {
  std::this_thread::sleep_for(std::chrono::milliseconds(note->delay_ms));
  probe_state().noted += note->number == probe_state().noted ? 1 : 0;
  return FALSE;
}

bool_t probe_noted_2_svc(void*, u_int* result, svc_req*) {
  *result = probe_state().noted;
  return TRUE;
}

bool_t probe_recall_2_svc(recall* how, u_int* result, svc_req* request) {
  auto call_back = [client = rpcrdma_svc_callback(request->rq_xprt, PROBE_CB, PROBE_CB_V1),
                    how = *how]() mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(how.delay_ms));
    u_int doubled = 0;
    const clnt_stat status = probe_cb_double_1(&how.value, &doubled, client);
    clnt_destroy(client);
    return status == RPC_SUCCESS ? doubled : static_cast<u_int>(status);
  };
  *result = 0;
  if (how->delay_ms == 0) {
    *result = call_back();
  } else {
    probe_state().recaller =
        std::jthread([later = call_back]() mutable { probe_state().recalled = later(); });
  }
  return TRUE;
}

bool_t probe_hang_up_2_svc(void*, void*, svc_req* request) {
  svc_destroy(request->rq_xprt);
  return TRUE;
}

bool_t probe_stop_2_svc(void*, void*, svc_req*) {
  svc_exit();
  return TRUE;
}

bool_t probe_mirror_2_svc(sampler* all, sampler* result, svc_req*) {
  *result = *all;
  return TRUE;
}

bool_t probe_play_2_svc(antic* what, u_int* result, svc_req* request) {
  using rpcrdma::test::xdr_proc;
  SVCXPRT* xprt = probe_state().xprt = request->rq_xprt;
  *result = ++probe_state().runs;
  switch (*what) {
    case SYSTEM_ERROR:
      svcerr_systemerr(xprt);
      break;
    case WEAK_AUTH:
      svcerr_weakauth(xprt);
      break;
    case REJECTED_CREDENTIAL:
      svcerr_auth(xprt, AUTH_REJECTEDCRED);
      break;
    case OTHER_RPC_VERSION: {
      rpc_msg denial{};
      denial.rm_direction = REPLY;
      denial.rm_reply.rp_stat = MSG_DENIED;
      denial.rjcted_rply.rj_stat = RPC_MISMATCH;
      denial.rjcted_rply.rj_vers = {3, 4};
      SVC_REPLY(xprt, &denial);
      break;
    }
    case SHORTHAND: {
      static std::array<char, 12> credential{0, 0, 0, AUTH_SHORT, 0, 0, 0, 4, 'k', 'e', 'y', '!'};
      xprt->xp_verf = {AUTH_SHORT, credential.data(), credential.size()};
      return TRUE;
    }
    case REPLY_TWICE:
      svc_sendreply(xprt, xdr_proc(xdr_u_int), result);
      ++*result;
      probe_state().second_reply_worked = svc_sendreply(xprt, xdr_proc(xdr_u_int), result) != FALSE;
      break;
    case BAD_RESULTS:
      if (svc_sendreply(xprt, xdr_proc(rpcrdma::test::xdr_failure), result) == FALSE) {
        svcerr_systemerr(xprt);
      }
      break;
    case NO_REPLY:
      break;
    case HANG_UP_UNANSWERED:
      // libtirpc would go on using a transport that it had freed.
      if (rpcrdma_svc_info(xprt) == nullptr) {
        ::shutdown(xprt->xp_fd, SHUT_RDWR);
      } else {
        svc_destroy(xprt);
      }
  }
  return FALSE;
}

bool_t probe_read_and_stop_2_svc(u_int* size, blob* result, svc_req* request) {
  svc_exit();
  return probe_read_2_svc(size, result, request);
}

bool_t probe_cb_double_1_svc(u_int* value, u_int* result, svc_req*) {
  *result = 2 * *value;
  return TRUE;
}

bool_t probe_run_2_svc(u_int* argument, u_int* result, svc_req* request) {
  *result = probe_state().routine(*argument, request->rq_xprt);
  return TRUE;
}

bool_t probe_cb_note_1_svc(letter* note, void* result, svc_req* request) {
  return probe_note_2_svc(note, result, request);
}

bool_t probe_cb_run_1_svc(u_int* argument, u_int* result, svc_req* request) {
  return probe_run_2_svc(argument, result, request);
}

int probe_2_freeresult(SVCXPRT*, xdrproc_t, caddr_t) {
  return TRUE;
}

int probe_cb_1_freeresult(SVCXPRT*, xdrproc_t, caddr_t) {
  return TRUE;
}
