// nfs3cat HOST DIRECTORY NAME: prints a file of an NFSv3 server, with the typed C++ API.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <iostream>
#include <rpcrdma/typed.hpp>

#include "nfs3.h"

namespace asio = boost::asio;
using asio::use_awaitable;

namespace {
void check(bool is_good, const char* what) {
  is_good ? void() : throw std::runtime_error(std::string(what) + " has failed");
}

asio::awaitable<void> print(rpcrdma::Context context, const char* host, diropargs3 where) {
  rpcrdma::Client client(context);
  co_await client.async_connect(host, "", use_awaitable);
  const rpcrdma::Caller nfs(client, NFS_PROGRAM, NFS_V3, rpcrdma::AuthSys::of_process());
  const auto found = co_await nfs.async_call(NFSPROC3_LOOKUP, xdr_diropargs3, where, xdr_LOOKUP3res,
                                             use_awaitable);
  check(found->status == 0, "LOOKUP");
  READ3args next{.file = found->LOOKUP3res_u.ok.object, .offset = 0, .count = 1 << 20};
  const auto file = co_await nfs.async_call(NFSPROC3_GETATTR, xdr_nfs_fh3, next.file,
                                            xdr_GETATTR3res, use_awaitable);
  check(file->status == 0, "GETATTR");
  while (next.offset < file->GETATTR3res_u.attributes.size) {
    const auto read =
        co_await nfs.async_call(NFSPROC3_READ, xdr_READ3args, next, xdr_READ3res, use_awaitable);
    const auto& [size, bytes] = read->READ3res_u.ok.data;
    check(read->status == 0 && size != 0, "READ");
    check(std::cout.write(bytes, size).flush().good(), "writing");
    next.offset += size;
  }
}
}  // namespace

int main(int argc, char** argv) try {
  check(argc == 4, "reading HOST DIRECTORY NAME");
  // MOUNT stays on TCP (RFC 8267, section 5.1).
  CLIENT* mount = clnt_create(argv[1], MOUNT_PROGRAM, MOUNT_V3, "tcp");
  if (mount == nullptr) {
    throw std::runtime_error(clnt_spcreateerror("MOUNT"));
  }
  mount->cl_auth = authunix_create_default();
  mountres3 root{};
  check(mountproc3_mnt_3(&argv[2], &root, mount) == RPC_SUCCESS && root.status == 0, "MNT");
  asio::io_context io;
  const diropargs3 where{root.mountres3_u.ok.fhandle, argv[3]};
  asio::co_spawn(io, print(rpcrdma::Context(io.get_executor()), argv[1], where),
                 [](const auto& error) { error ? std::rethrow_exception(error) : void(); });
  io.run();
} catch (const std::exception& error) {
  std::cerr << "nfs3cat: " << error.what() << '\n';
  return 1;
}
