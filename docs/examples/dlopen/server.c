/*
 * A server in the style of nfs-ganesha: it has its own epoll loop and worker threads, and finds the
 * transport at run time. It is not linked with librpcrdma.
 *
 *   dlopen-server LIBRARY ADDRESS FILE [TABLE_VERSION]
 *
 * It prints its port, and serves FILE by the protocol of ../fetch/fetch.x until SIGTERM. It has one
 * procedure more, which calls the client back before it replies.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <rpcrdma/transport.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

enum { PROGRAM = 0x20049002, VERSION = 1, MAX_READ = 1048576, WORKERS = 4 };
enum {
  PROC_NULL,
  PROC_READ,
  /* Takes a program and a version, and calls their procedure 0. Gives 0 or an errno value. */
  PROC_CALL_BACK
};
/* RFC 5531. */
enum { CALL, REPLY };
enum { SUCCESS, PROG_UNAVAIL, PROG_MISMATCH, PROC_UNAVAIL, GARBAGE_ARGS };

/* The data of a READ may travel in a Write chunk. */
static const struct rpcrdma_procedure read_procedure = {
    .number = PROC_READ,
    .arguments =
        (const struct rpcrdma_field[]){{RPCRDMA_FIXED, 8}, {RPCRDMA_COUNT, 0}, {RPCRDMA_END, 0}},
    .results =
        (const struct rpcrdma_field[]){
            {RPCRDMA_STATUS, 0}, {RPCRDMA_BULK, MAX_READ}, {RPCRDMA_END, 0}},
};

/* A request, until its reply has left. */
struct job {
  STAILQ_ENTRY(job) link;
  struct rpcrdma_request* request;
  uint32_t head[8];
  size_t words;
  struct iovec data;
  bool called_back;
  int callback_error;
};

static const struct rpcrdma_ops* rdma;
static struct rpcrdma_loop* loop;
static char* file;
static size_t file_size;

/* A loop is for one thread at a time, so this guards every use of `rdma`, and all that follows.
   Handlers run inside poll(), with the lock held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_came = PTHREAD_COND_INITIALIZER;
static pthread_cond_t callback_ended = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, job) queue = STAILQ_HEAD_INITIALIZER(queue);
static size_t jobs;
static uint32_t callback_xid;
static bool drained;

static void fail(const char* why) {
  (void)fprintf(stderr, "dlopen-server: %s\n", why);
  exit(1);
}

static uint32_t argument(const struct rpcrdma_request* request, size_t index) {
  uint32_t word = 0;
  memcpy(&word, (const char*)request->data + request->arguments + (4 * index), 4);
  return ntohl(word);
}

static void put(struct job* job, uint32_t word) {
  job->head[job->words++] = htonl(word);
}

static void on_callback_reply(void* context, struct rpcrdma_reply* reply) {
  struct job* job = context;
  job->callback_error = -reply->error;
  job->called_back = true;
  rdma->release(reply);
  pthread_cond_broadcast(&callback_ended);
}

/* This worker waits for the client, and the others go on replying. */
static int call_back(struct job* job, uint32_t program, uint32_t version) {
  pthread_mutex_lock(&lock);
  uint32_t words[10] = {htonl(++callback_xid), htonl(CALL), htonl(2), htonl(program),
                        htonl(version)};
  const struct iovec piece = {words, sizeof words};
  const struct rpcrdma_call call = {.message = {&piece, 1, NULL},
                                    .timeout_ns = UINT64_C(30) * 1000 * 1000 * 1000,
                                    .done = on_callback_reply,
                                    .context = job};
  const int refusal = -rdma->call(job->request->connection, &call, NULL, NULL);
  while (refusal == 0 && !job->called_back) {
    pthread_cond_wait(&callback_ended, &lock);
  }
  pthread_mutex_unlock(&lock);
  return refusal != 0 ? refusal : job->callback_error;
}

static void read_file(struct job* job, uint64_t offset, size_t count) {
  const size_t start = offset < file_size ? (size_t)offset : file_size;
  count = count < MAX_READ ? count : MAX_READ;
  job->data = (struct iovec){file + start, count < file_size - start ? count : file_size - start};
  put(job, 0);
  put(job, (uint32_t)job->data.iov_len);
}

/* Needs no lock: a request's bytes stay as they are until it is answered. */
static void execute(struct job* job) {
  static const size_t argument_size[] = {[PROC_NULL] = 0, [PROC_READ] = 12, [PROC_CALL_BACK] = 8};
  const struct rpcrdma_request* request = job->request;
  put(job, request->xid);
  put(job, REPLY);
  job->words += 3; /* accepted, with an empty verifier */
  if (request->program != PROGRAM) {
    put(job, PROG_UNAVAIL);
  } else if (request->version != VERSION) {
    put(job, PROG_MISMATCH);
    put(job, VERSION);
    put(job, VERSION);
  } else if (request->procedure > PROC_CALL_BACK) {
    put(job, PROC_UNAVAIL);
  } else if (request->size - request->arguments < argument_size[request->procedure]) {
    put(job, GARBAGE_ARGS);
  } else {
    put(job, SUCCESS);
    if (request->procedure == PROC_READ) {
      read_file(job, (uint64_t)argument(request, 0) << 32 | argument(request, 1),
                argument(request, 2));
    } else if (request->procedure == PROC_CALL_BACK) {
      put(job, (uint32_t)call_back(job, argument(request, 0), argument(request, 1)));
    }
  }
}

static void on_reply_gone(void* job, int error) {
  (void)error; /* the client has left, and nothing remains to be done for it */
  free(job);
  --jobs;
}

/* With a `done` function the pieces are borrowed, so the file's pages are not copied. */
static void send_reply(struct job* job) {
  static char zeroes[3];
  const struct iovec pieces[] = {
      {job->head, 4 * job->words}, job->data, {zeroes, -job->data.iov_len % 4}};
  const struct rpcrdma_message message = {pieces, 3, NULL};
  const int error = rdma->reply(job->request, &message, on_reply_gone, job);
  if (error != 0) {
    on_reply_gone(job, error);
  }
  rdma->flush(loop);
}

static void* work(void* unused) {
  pthread_mutex_lock(&lock);
  while (!drained || !STAILQ_EMPTY(&queue)) {
    struct job* job = STAILQ_FIRST(&queue);
    if (job == NULL) {
      pthread_cond_wait(&work_came, &lock);
      continue;
    }
    STAILQ_REMOVE_HEAD(&queue, link);
    pthread_mutex_unlock(&lock);
    execute(job);
    pthread_mutex_lock(&lock);
    send_reply(job);
  }
  pthread_mutex_unlock(&lock);
  return unused;
}

static void on_request(void* context, struct rpcrdma_request* request) {
  (void)context;
  struct job* job = calloc(1, sizeof *job);
  if (job == NULL) {
    rdma->drop(request);
    return;
  }
  job->request = request;
  ++jobs;
  STAILQ_INSERT_TAIL(&queue, job, link);
  pthread_cond_signal(&work_came);
}

static void on_drained(void* context) {
  (void)context;
  drained = true;
  pthread_cond_broadcast(&work_came);
}

static void load_transport(const char* path, unsigned version) {
  const struct rpcrdma_ops* (*transport)(unsigned) = NULL;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = library != NULL ? dlsym(library, "rpcrdma_transport") : NULL;
  if (entry == NULL) {
    fail(dlerror());
  }
  memcpy((void*)&transport, (const void*)&entry, sizeof transport);
  rdma = transport(version);
  if (rdma == NULL) {
    fail("the library does not offer that version of the table");
  }
}

static void map_file(const char* path) {
  struct stat status;
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fstat(descriptor, &status) != 0) {
    fail("cannot open the file");
  }
  file_size = (size_t)status.st_size;
  file = mmap(NULL, file_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0);
  if (file == MAP_FAILED || rdma->register_memory(loop, file, file_size) != 0) {
    fail("cannot map the file");
  }
}

/* The transport is one more descriptor in the server's own set. */
static void run(struct rpcrdma_listener* listener, int signals) {
  const int set = epoll_create1(EPOLL_CLOEXEC);
  struct epoll_event event = {.events = EPOLLIN, .data.fd = rdma->descriptor(loop)};
  struct epoll_event stop = {.events = EPOLLIN | EPOLLONESHOT, .data.fd = signals};
  if (epoll_ctl(set, EPOLL_CTL_ADD, event.data.fd, &event) != 0 ||
      epoll_ctl(set, EPOLL_CTL_ADD, signals, &stop) != 0) {
    fail("cannot set up epoll");
  }
  for (bool told_to_stop = false;;) {
    pthread_mutex_lock(&lock);
    if (told_to_stop) {
      rdma->listener_drain(listener, on_drained, NULL);
    }
    const bool busy = rdma->poll(loop) != 0;
    const bool finished = drained && jobs == 0;
    pthread_mutex_unlock(&lock);
    if (finished) {
      return;
    }
    told_to_stop = epoll_wait(set, &event, 1, busy ? 0 : -1) == 1 && event.data.fd == signals;
  }
}

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) {
    (void)fputs("Usage: dlopen-server LIBRARY ADDRESS FILE [TABLE_VERSION]\n", stderr);
    return 2;
  }
  load_transport(argv[1],
                 argc == 5 ? (unsigned)strtoul(argv[4], NULL, 10) : RPCRDMA_TRANSPORT_VERSION);

  const struct rpcrdma_program program = {PROGRAM, VERSION, &read_procedure, 1};
  const struct rpcrdma_handlers handlers = {.request = on_request};
  struct rpcrdma_listener* listener = NULL;
  struct rpcrdma_error error;
  if (rdma->loop_create(&loop, &error) != 0 || rdma->describe(loop, &program, &error) != 0 ||
      rdma->listen(loop, argv[2], NULL, &handlers, &listener, &error) != 0) {
    fail(error.text);
  }
  map_file(argv[3]);
  if (getrandom(&callback_xid, sizeof callback_xid, 0) < 0) {
    fail("cannot choose a first XID");
  }

  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  pthread_t workers[WORKERS];
  for (size_t i = 0; i < WORKERS; ++i) {
    if (pthread_create(&workers[i], NULL, work, NULL) != 0) {
      fail("cannot start a worker");
    }
  }
  /* The port is in the same place in both families. */
  printf("%u\n",
         ntohs(((const struct sockaddr_in*)&rdma->listener_info(listener)->local)->sin_port));
  (void)fflush(stdout);

  run(listener, signalfd(-1, &signals, SFD_CLOEXEC));
  for (size_t i = 0; i < WORKERS; ++i) {
    pthread_join(workers[i], NULL);
  }
  rdma->loop_destroy(loop);
  return 0;
}
