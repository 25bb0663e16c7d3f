/* An rpcgen server on RDMA: fetch-server ADDRESS FILE. It prints its port. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <rpcrdma/tirpc.h>
#include <stdio.h>
#include <unistd.h>

#include "fetch_binding.h"

void fetch_program_1(struct svc_req* request, SVCXPRT* xprt); /* from rpcgen -m */

static int file;

bool_t fetch_read_1_svc(fetch_args* arguments, fetch_res* result, struct svc_req* request) {
  static char buffer[FETCH_MAX];
  (void)request;
  const size_t count = arguments->count < FETCH_MAX ? arguments->count : FETCH_MAX;
  const ssize_t size = pread(file, buffer, count, (off_t)arguments->offset);
  *result = size < 0 ? (fetch_res){.error = errno}
                     : (fetch_res){.fetch_res_u.data = {(u_int)size, buffer}};
  return TRUE;
}

int fetch_program_1_freeresult(SVCXPRT* xprt, xdrproc_t routine, caddr_t result) {
  (void)xprt, (void)routine, (void)result;
  return TRUE;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    errx(2, "usage: fetch-server ADDRESS FILE");
  }
  file = open(argv[2], O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    err(1, "%s", argv[2]);
  }
  SVCXPRT* xprt = rpcrdma_svc_create(argv[1], NULL);
  if (xprt == NULL || rpcrdma_svc_describe(xprt, &fetch_binding) != 0) {
    errx(1, "%s", rpcrdma_last_error());
  }
  if (!svc_reg(xprt, FETCH_PROGRAM, FETCH_V1, fetch_program_1, NULL)) {
    errx(1, "cannot register the program");
  }
  printf("%u\n", xprt->xp_port);
  (void)fflush(stdout);
  svc_run();
  return 1;
}
