#include <fcntl.h>
#include <nfsc/libnfs.h>

#include <memory>

#include "bench/peer.hpp"

namespace rpcrdma::bench {

void call_libnfs(const Arguments& arguments) {
  const std::unique_ptr<nfs_context, decltype(&nfs_destroy_context)> owner(nfs_init_context(),
                                                                           nfs_destroy_context);
  nfs_context* nfs = owner.get();
  nfsfh* file = nullptr;
  require(nfs_mount(nfs, arguments.text("host").c_str(), arguments.text("export").c_str()) == 0 &&
              nfs_open(nfs, "/bench", O_RDWR, &file) == 0,
          "cannot mount the export, or open `bench` there");
  const MidPage buffer(arguments.number("size"));
  const MutableBytes bytes = buffer.bytes();
  const bool writes = arguments.text("op") == "write";
  Meter meter(arguments.length());
  for (Time now = Clock::now(), began = now; meter.record(began, now); now = Clock::now()) {
    began = now;
    const int size = writes ? nfs_pwrite(nfs, file, 0, bytes.size(), bytes.data())
                            : nfs_pread(nfs, file, 0, bytes.size(), bytes.data());
    require(std::cmp_equal(size, bytes.size()), "a call failed");
  }
  meter.print();
  nfs_close(nfs, file);
}

}  // namespace rpcrdma::bench
