#include "tirpc/child_replies.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstdio>
#include <memory>

namespace rpcrdma::tirpc {
namespace {

/// A call's number, and one descriptor.
struct Envelope : Immovable {
  Envelope() {
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  CallNumber call{};
  iovec piece{&call, sizeof call};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

struct CloseStream {
  void operator()(std::FILE* stream) const { static_cast<void>(std::fclose(stream)); }
};

void encode_into(const Descriptor& file, rpc_msg& message, std::size_t max_size) {
  const std::unique_ptr<std::FILE, CloseStream> stream(
      ::fdopen(::fcntl(file.get(), F_DUPFD_CLOEXEC, 0), "w"));
  if (!stream) {
    throw Failure(system_error("a forked child cannot keep its reply"));
  }
  XDR xdr{};
  ::xdrstdio_create(&xdr, stream.get(), XDR_ENCODE);
  if (::xdr_replymsg(&xdr, &message) == FALSE || std::fflush(stream.get()) != 0) {
    throw Failure(Errc::invalid_argument, "the results cannot be encoded");
  }
  if (std::cmp_greater(std::ftell(stream.get()), max_size)) {
    throw Failure(Errc::too_big, "the reply is over `max_message`");
  }
}

}  // namespace

ChildReplies::Reply::Reply(CallNumber its_call, const Descriptor& file) : call(its_call) {
  struct stat status{};
  ::fstat(file.get(), &status);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
      start != MAP_FAILED) {
    bytes = to_bytes({start, size});
  }
}

ChildReplies::Reply::~Reply() {
  if (!bytes.empty()) {
    ::munmap(writable(bytes).data(), bytes.size());
  }
}

ChildReplies::ChildReplies() {
  std::array ends{-1, -1};
  ::socketpair(AF_LOCAL, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  parents_end_ = Descriptor(ends[0], "cannot create a socket pair");
  childs_end_ = Descriptor(ends[1]);
  known_childs_end_ = KnownFile(ends[1]);
}

void ChildReplies::send(CallNumber call, rpc_msg& message, std::size_t max_size) const {
  if (!known_childs_end_.is_intact()) {
    throw Failure(Errc::not_connected,
                  "a forked child cannot reply after closing its parent's descriptors: the RDMA "
                  "connection stays with its parent");
  }
  const Descriptor file(::memfd_create("rpcrdma-reply", MFD_CLOEXEC),
                        "a forked child cannot keep its reply");
  encode_into(file, message, max_size);

  Envelope envelope;
  envelope.call = call;
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = file.get();
  std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  if (TEMP_FAILURE_RETRY(::sendmsg(childs_end_.get(), &envelope.header, MSG_NOSIGNAL)) < 0) {
    throw Failure(system_error("a forked child cannot pass its reply to its parent"));
  }
}

bool ChildReplies::take(std::optional<Reply>& reply) const {
  Envelope envelope;
  if (::recvmsg(descriptor(), &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0) {
    return false;
  }
  int number = -1;  // it stays so if this process has no descriptor left
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
  }
  reply.emplace(envelope.call, Descriptor(number));
  return true;
}

}  // namespace rpcrdma::tirpc
