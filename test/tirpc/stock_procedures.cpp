#include <sys/wait.h>
#include <unistd.h>

#include <string>
#include <thread>

#include "stock.h"
#include "support/clients.hpp"

namespace {

unsigned texts = 0;

char** keep(std::string text) {
  static std::string kept;
  static char* result = nullptr;
  kept = std::move(text);
  result = kept.data();
  return &result;
}

bool reply(const svc_req* request) {
  return svc_sendreply(request->rq_xprt, rpcrdma::test::xdr_proc(xdr_void), nullptr) != FALSE;
}

}  // namespace

char** stock_who_3_svc(void*, svc_req* request) {
  return keep(rpcrdma::test::transport_of(request->rq_xprt) + " " + std::to_string(::getpid()));
}

char** stock_text_3_svc(u_int* size, svc_req*) {
  ++texts;
  return keep(std::string(*size, 't'));
}

void* stock_note_3_svc(u_int* delay_ms, svc_req*) {
  std::this_thread::sleep_for(std::chrono::milliseconds(*delay_ms));
  ++texts;
  return nullptr;
}

u_int* stock_count_3_svc(void*, svc_req*) {
  return &texts;
}

void* stock_fork_3_svc(void*, svc_req* request) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::_exit(reply(request) ? 0 : 1);
  }
  ::waitpid(child, nullptr, 0);
  return nullptr;
}

void* stock_leave_3_svc(void*, svc_req* request) {
  std::exit(reply(request) ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
}
