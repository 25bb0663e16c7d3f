/* An rpcgen client on RDMA: fetch ADDRESS FILE. The server writes straight into `buffer`. */
#include <err.h>
#include <inttypes.h>
#include <rpcrdma/tirpc.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "fetch_binding.h"

static double now(void) {
  struct timespec time;
  (void)clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint64_t counter(CLIENT* client, const char* name) {
  struct rpcrdma_counter counters[128] = {0};
  rpcrdma_clnt_counters(client, counters, 127);
  const struct rpcrdma_counter* each = counters;
  while (each->name != NULL && strcmp(each->name, name) != 0) {
    ++each;
  }
  return each->value;
}

int main(int argc, char** argv) {
  static char buffer[FETCH_MAX];
  if (argc != 3) {
    errx(2, "usage: fetch ADDRESS FILE");
  }
  CLIENT* client = rpcrdma_clnt_create(argv[1], FETCH_PROGRAM, FETCH_V1, NULL);
  if (client == NULL || rpcrdma_clnt_describe(client, &fetch_binding) != 0) {
    errx(1, "%s", rpcrdma_last_error());
  }
  rpcrdma_clnt_register(client, buffer, sizeof buffer);
  FILE* file = fopen(argv[2], "wbe");
  if (file == NULL) {
    err(1, "%s", argv[2]);
  }

  const double start = now();
  fetch_args arguments = {.offset = 0, .count = sizeof buffer};
  for (size_t size = 1; size != 0; arguments.offset += size) {
    fetch_res result = {.fetch_res_u.data.data_val = buffer};
    rpcrdma_clnt_announce(client, buffer, sizeof buffer);
    if (fetch_read_1(&arguments, &result, client) != RPC_SUCCESS) {
      errx(1, "%s", rpcrdma_last_error());
    }
    if (result.error != 0) {
      errx(1, "the server cannot read its file: %s", strerror(result.error));
    }
    size = result.fetch_res_u.data.data_len;
    if (fwrite(buffer, 1, size, file) != size) {
      err(1, "%s", argv[2]);
    }
  }
  if (fclose(file) != 0) {
    err(1, "%s", argv[2]);
  }

  printf("%" PRIu64 " bytes over %s, %" PRIu64 " of them in Write chunks, at %.0f MB/s\n",
         arguments.offset, rpcrdma_clnt_info(client)->fabric, counter(client, "write_chunk_bytes"),
         (double)arguments.offset / (now() - start) / 1e6);
  clnt_destroy(client);
  return 0;
}
