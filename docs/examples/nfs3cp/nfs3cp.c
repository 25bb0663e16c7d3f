/* Copies a file to or from an NFSv3 server. Only connect_nfs() knows which transport is in use. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <rpcrdma/tirpc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nfs3.h"

static const char usage[] =
    "Usage: nfs3cp [options] FILE HOST:/EXPORT/FILE\n"
    "       nfs3cp [options] HOST:/EXPORT/FILE FILE\n"
    "  -t tcp|rdma  the transport for NFS (rdma); MOUNT always uses TCP\n"
    "  -o OPTIONS   for RDMA, as in fabric=iwarp,port=20049\n"
    "  -n           do not announce the buffer, as an unmodified program would not\n"
    "  -v           print the transport's counters\n";

enum { BUFFER_SIZE = 1024 * 1024, MAX_ATTEMPTS = 3 };

struct remote {
  char* host;
  char* directory;
  char* name;
};

struct session {
  CLIENT* nfs;
  nfs_fh3 directory;
  unsigned read_size;
  unsigned write_size;
  char* buffer;
  bool announce;
};

static CLIENT* connect_nfs(const char* host, bool rdma, const char* options) {
  return rdma ? rpcrdma_clnt_create(host, NFS_PROGRAM, NFS_V3, options)
              : clnt_create(host, NFS_PROGRAM, NFS_V3, "tcp");
}

/* libtirpc's words for a failure, and then ours if there are any. */
static _Noreturn void fail_rpc(const char* text) {
  const char* more = rpcrdma_last_error();
  errx(1, "%s%s%s", text, *more != '\0' ? "\n  " : "", more);
}

static void check(CLIENT* client, const char* what, enum clnt_stat rpc, const unsigned* status) {
  if (rpc != RPC_SUCCESS) {
    fail_rpc(clnt_sperror(client, what));
  }
  /* The common statuses have the numbers of errno. */
  if (*status != 0) {
    errx(1, "%s: %s (NFS status %u)", what, *status <= EROFS ? strerror((int)*status) : "failed",
         *status);
  }
}

static CLIENT* with_credentials(CLIENT* client, const char* what) {
  if (client == NULL) {
    fail_rpc(clnt_spcreateerror(what));
  }
  client->cl_auth = authunix_create_default();
  if (client->cl_auth == NULL) {
    errx(1, "cannot make AUTH_SYS credentials");
  }
  return client;
}

static void close_client(CLIENT* client) {
  auth_destroy(client->cl_auth);
  clnt_destroy(client);
}

/* HOST:/DIRECTORY/NAME, where HOST may be [IPv6]. False for a local path. */
static bool parse_remote(char* text, struct remote* remote) {
  char* colon = strstr(text, ":/");
  if (colon == NULL || colon == text || strchr(text, '/') < colon) {
    return false;
  }
  char* slash = strrchr(text, '/');
  *colon = *slash = '\0';
  if (text[0] == '[' && colon[-1] == ']') {
    colon[-1] = '\0';
    ++text;
  }
  static char root[] = "/";
  *remote = (struct remote){text, slash == colon + 1 ? root : colon + 1, slash + 1};
  return true;
}

static nfs_fh3 mount_directory(struct remote* remote) {
  CLIENT* mount =
      with_credentials(clnt_create(remote->host, MOUNT_PROGRAM, MOUNT_V3, "tcp"), "MOUNT");
  mountres3 result = {0};
  check(mount, "MNT", mountproc3_mnt_3(&remote->directory, &result, mount), &result.status);
  free(result.mountres3_u.ok.auth_flavors.auth_flavors_val);
  /* That only takes us off a list; the handle stays good. */
  mountproc3_umnt_3(&remote->directory, NULL, mount);
  close_client(mount);
  return result.mountres3_u.ok.fhandle;
}

static unsigned transfer_size(unsigned server_max) {
  return server_max == 0 || server_max > BUFFER_SIZE ? BUFFER_SIZE : server_max;
}

static void learn_sizes(struct session* s) {
  FSINFO3res result = {0};
  check(s->nfs, "FSINFO", nfsproc3_fsinfo_3(&s->directory, &result, s->nfs), &result.status);
  s->read_size = transfer_size(result.FSINFO3res_u.ok.rtmax);
  s->write_size = transfer_size(result.FSINFO3res_u.ok.wtmax);
  xdr_free((xdrproc_t)xdr_FSINFO3res, &result);
}

static nfs_fh3 look_up(struct session* s, diropargs3 where) {
  LOOKUP3res result = {0};
  LOOKUP3resok* ok = &result.LOOKUP3res_u.ok;
  check(s->nfs, "LOOKUP", nfsproc3_lookup_3(&where, &result, s->nfs), &result.status);
  if (ok->attributes != NULL && ok->attributes->type != NF3REG) {
    errx(1, "%s is not a regular file", where.name);
  }
  const nfs_fh3 file = ok->object;
  ok->object = (nfs_fh3){0};
  xdr_free((xdrproc_t)xdr_LOOKUP3res, &result);
  return file;
}

static void write_all(int fd, const char* data, size_t size, const char* path) {
  while (size != 0) {
    const ssize_t written = write(fd, data, size);
    if (written < 0) {
      err(1, "%s", path);
    }
    data += written;
    size -= (size_t)written;
  }
}

/* A copy gets its name only when it is whole, so that a failure costs no existing file. */
static char partial[PATH_MAX];

static void name_partial(const char* name) {
  if (snprintf(partial, sizeof partial, "%s.part%d", name, (int)getpid()) >= (int)sizeof partial) {
    errx(1, "%s: the name is too long", name);
  }
}

static void remove_partial(void) {
  unlink(partial);
}

static void get(struct session* s, diropargs3 where, const char* path) {
  READ3args arguments = {.file = look_up(s, where), .count = s->read_size};
  struct stat existing;
  const bool replaces = lstat(path, &existing) == 0;
  const bool in_place = replaces && !S_ISREG(existing.st_mode); /* a device, a pipe or a link */
  name_partial(path);
  const int fd = in_place ? open(path, O_WRONLY | O_TRUNC | O_CLOEXEC)
                          : open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                 replaces ? existing.st_mode & 0777 : 0666);
  if (fd < 0) {
    err(1, "%s", path);
  }
  if (!in_place) {
    (void)atexit(remove_partial);
  }
  for (bool eof = false; !eof;) {
    READ3res result = {0};
    READ3resok* ok = &result.READ3res_u.ok;
    ok->data.data_val = s->buffer;
    if (s->announce) {
      rpcrdma_clnt_announce(s->nfs, s->buffer, BUFFER_SIZE);
    }
    check(s->nfs, "READ", nfsproc3_read_3(&arguments, &result, s->nfs), &result.status);
    eof = ok->eof;
    if (ok->count != ok->data.data_len || (ok->count == 0 && !eof)) {
      errx(1, "READ: the server's reply makes no sense");
    }
    write_all(fd, s->buffer, ok->count, path);
    arguments.offset += ok->count;
    free(ok->attributes);
  }
  if (close(fd) != 0 || (!in_place && rename(partial, path) != 0)) {
    err(1, "%s", path);
  }
  free(arguments.file.nfs_fh3_val);
}

/* A verifier that changes means that the server has restarted, and may have lost earlier data. */
struct verifier {
  writeverf3 first;
  bool seen;
  bool changed;
};

static void note_verifier(struct verifier* verifier, const writeverf3 value) {
  if (!verifier->seen) {
    memcpy(verifier->first, value, sizeof verifier->first);
    verifier->seen = true;
  }
  verifier->changed |= memcmp(verifier->first, value, sizeof verifier->first) != 0;
}

/* False if it has to be done again. */
static bool write_and_commit(struct session* s, nfs_fh3 file, int fd, const char* path) {
  struct verifier verifier = {0};
  for (uint64_t offset = 0;;) {
    const ssize_t size = pread(fd, s->buffer, s->write_size, (off_t)offset);
    if (size < 0) {
      err(1, "%s", path);
    }
    if (size == 0) {
      break;
    }
    WRITE3args arguments = {file, offset, (unsigned)size, UNSTABLE, {(unsigned)size, s->buffer}};
    WRITE3res result = {0};
    check(s->nfs, "WRITE", nfsproc3_write_3(&arguments, &result, s->nfs), &result.status);
    const unsigned count = result.WRITE3res_u.ok.count;
    if (count == 0 || count > arguments.count) {
      errx(1, "WRITE: the server's reply makes no sense");
    }
    offset += count;
    note_verifier(&verifier, result.WRITE3res_u.ok.verf);
    xdr_free((xdrproc_t)xdr_WRITE3res, &result);
  }
  COMMIT3args arguments = {.file = file};
  COMMIT3res result = {0};
  check(s->nfs, "COMMIT", nfsproc3_commit_3(&arguments, &result, s->nfs), &result.status);
  note_verifier(&verifier, result.COMMIT3res_u.ok.verf);
  xdr_free((xdrproc_t)xdr_COMMIT3res, &result);
  return !verifier.changed;
}

static void put(struct session* s, diropargs3 where, const char* path) {
  struct stat local;
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0 || fstat(fd, &local) != 0) {
    err(1, "%s", path);
  }
  if (!S_ISREG(local.st_mode)) {
    errx(1, "%s is not a regular file", path);
  }
  unsigned mode = local.st_mode & 0777;
  u_quad_t size = 0;
  name_partial(where.name);
  RENAME3args names = {{where.dir, partial}, where};
  CREATE3args arguments = {names.from, UNCHECKED, {.mode = &mode, .size = &size}};
  CREATE3res result = {0};
  check(s->nfs, "CREATE", nfsproc3_create_3(&arguments, &result, s->nfs), &result.status);
  xdr_free((xdrproc_t)xdr_CREATE3res, &result);

  const nfs_fh3 file = look_up(s, names.from);
  for (int attempt = 1; !write_and_commit(s, file, fd, path); ++attempt) {
    if (attempt == MAX_ATTEMPTS) {
      errx(1, "the server keeps restarting; the copy is not complete");
    }
    warnx("the server has restarted; writing the file again");
  }
  unsigned status = 0;
  check(s->nfs, "RENAME", nfsproc3_rename_3(&names, &status, s->nfs), &status);
  free(file.nfs_fh3_val);
  close(fd);
}

static void print_counters(CLIENT* client) {
  struct rpcrdma_counter counters[128];
  const size_t room = sizeof counters / sizeof *counters;
  const size_t count = rpcrdma_clnt_counters(client, counters, room);
  const struct rpcrdma_info* info = rpcrdma_clnt_info(client);
  printf("transport %s\n", info != NULL ? info->fabric : "tcp");
  for (size_t i = 0; i < count && i < room; ++i) {
    printf("%s %" PRIu64 "\n", counters[i].name, counters[i].value);
  }
}

int main(int argc, char** argv) {
  static char buffer[BUFFER_SIZE];
  struct session s = {.buffer = buffer, .announce = true};
  const char* transport = "rdma";
  const char* options = NULL;
  bool verbose = false;
  bool understood = true;
  for (int flag = 0; (flag = getopt(argc, argv, "t:o:nv")) != -1;) {
    transport = flag == 't' ? optarg : transport;
    options = flag == 'o' ? optarg : options;
    s.announce &= flag != 'n';
    verbose |= flag == 'v';
    understood &= flag != '?';
  }
  const bool rdma = strcmp(transport, "rdma") == 0;
  struct remote remote;
  understood &= argc - optind == 2 && (rdma || strcmp(transport, "tcp") == 0);
  const bool getting = understood && parse_remote(argv[optind], &remote);
  if (!understood || getting == parse_remote(argv[optind + 1], &remote) || *remote.name == '\0') {
    (void)fputs(usage, stderr);
    return 2;
  }

  s.nfs = with_credentials(connect_nfs(remote.host, rdma, options), "NFS");
  s.directory = mount_directory(&remote);
  if (s.announce) {
    rpcrdma_clnt_register(s.nfs, buffer, sizeof buffer);
  }
  learn_sizes(&s);
  const diropargs3 where = {s.directory, remote.name};
  if (getting) {
    get(&s, where, argv[optind + 1]);
  } else {
    put(&s, where, argv[optind]);
  }
  if (verbose) {
    print_counters(s.nfs);
  }
  free(s.directory.nfs_fh3_val);
  close_client(s.nfs);
  return 0;
}
