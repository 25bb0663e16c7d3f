// Our client against Linux's NFS server at RPCRDMA_TEST_HOST, which runs on this host and exports
// RPCRDMA_TEST_EXPORT as the root of NFSv4.
#include <filesystem>
#include <fstream>
#include <future>
#include <random>

#include "binding/nfs4_cases.hpp"
#include "support/catch.hpp"
#include "support/clients.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

constexpr std::uint32_t callback_program = 0x40000000;

enum Operation : std::uint32_t {
  close = 4,
  create = 6,
  delegreturn = 8,
  getattr = 9,
  getfh = 10,
  lookup = 15,
  open = 18,
  putfh = 22,
  putrootfh = 24,
  read = 25,
  readdir = 26,
  readlink = 27,
  write = 38,
  exchange_id = 42,
  create_session = 43,
  sequence = 53,
  reclaim_complete = 58,
};

/// Any XDR at all: a message's words as they are.
bool_t xdr_raw(XDR* xdr, Buffer* bytes) {
  if (xdr->x_op == XDR_ENCODE) {
    return xdr_opaque(xdr, reinterpret_cast<char*>(bytes->data()),
                      static_cast<u_int>(bytes->size()));
  }
  for (std::array<std::byte, 4> word{};
       xdr_opaque(xdr, reinterpret_cast<char*>(word.data()), 4) != FALSE;) {
    bytes->insert(bytes->end(), word.begin(), word.end());
  }
  return TRUE;
}

Buffer text(std::string_view letters) {
  return opaque(std::as_bytes(std::span(letters)));
}

Buffer slice(Bytes bytes, std::size_t at, std::size_t size) {
  REQUIRE(at + size <= bytes.size());
  return join({bytes.subspan(at, size)});
}

Buffer opaque_at(Bytes bytes, std::size_t at) {
  return slice(bytes, at + 4, load<std::uint32_t>(slice(bytes, at, 4)));
}

Buffer contents_of(const fs::path& path) {
  Buffer bytes(fs::file_size(path));
  std::ifstream(path).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

/// A directory of the export for one test.
struct Scratch {
  Scratch() { fs::create_directory(path); }
  std::string name = "scratch-" + std::to_string(std::random_device()());
  fs::path path = fs::path(setting("EXPORT", "")) / name;
};

struct Nfs {
  explicit Nfs(rpcvers_t version, rpcprog_t program = 100003)
      : client(rpcrdma_clnt_create(setting("HOST", "").c_str(), program, version,
                                   ("fabric=" + setting("FABRIC", "verbs")).c_str())) {
    INFO(rpcrdma_last_error());
    REQUIRE(client);
    client->cl_auth = authunix_create_default();
  }

  [[nodiscard]] Buffer call(rpcproc_t procedure, Buffer arguments) const {
    Buffer results;
    const clnt_stat status = clnt_call(client.get(), procedure, xdr_proc(xdr_raw), &arguments,
                                       xdr_proc(xdr_raw), &results, (timeval{60, 0}));
    INFO(rpcrdma_last_error());
    REQUIRE(status == RPC_SUCCESS);
    return results;
  }

  /// The results from the first operation after SEQUENCE on; all have to succeed.
  Buffer compound(std::vector<Nfs4Case> operations) {
    constexpr std::uint32_t grace = 10013;
    constexpr std::uint32_t delay = 10008;
    const std::size_t skipped = 20 + (session.empty() ? 0 : 44);
    if (!session.empty()) {
      operations.insert(operations.begin(), Nfs4Case{sequence, {}, {}});
    }
    for (int tries = 0;; ++tries) {
      if (!session.empty()) {
        operations[0].arguments = join({session, words({++sequence_id, 0, 0, 0})});
      }
      const Buffer results = call(1, compound_arguments(minor_version, operations));
      const auto status = load<std::uint32_t>(results);
      if ((status != grace && status != delay) || tries == 200) {
        REQUIRE(status == 0);
        return slice(results, skipped, results.size() - skipped);
      }
      std::this_thread::sleep_for(250ms);
    }
  }

  void open_session() {
    minor_version = 1;
    const Buffer exchanged =
        compound({{exchange_id, join({noise(8), text(Scratch().name), words({0, 0, 0})}), {}}});
    const rpcrdma_info info = *rpcrdma_clnt_info(client.get());
    constexpr std::uint32_t conn_back_chan = 2;
    const Buffer created =
        compound({{create_session,
                   join({slice(exchanged, 8, 12),
                         words({conn_back_chan, 0, 1 << 20, 1 << 20, 4096, 16, 4, 0}),
                         words({0, info.callback_request_size, info.callback_reply_size, 0, 2,
                                info.callback_slots, 0}),
                         words({callback_program, 1, 0})}),
                   {}}});
    REQUIRE((load<std::uint32_t>(created, 28) & conn_back_chan) != 0);
    session = slice(created, 8, 16);
    compound({{reclaim_complete, words({0}), {}}});
  }

  Buffer handle_of(const Scratch& directory) {
    return opaque(opaque_at(
        compound({{putrootfh, {}, {}}, {lookup, text(directory.name), {}}, {getfh, {}, {}}}), 24));
  }

  [[nodiscard]] std::uint64_t counter(const std::string& name) const {
    return counters_of(client.get()).at(name);
  }

  ClientHandle client;
  std::uint32_t minor_version = 0;
  Buffer session;
  std::uint32_t sequence_id = 0;
};

std::promise<Buffer>& recalled_stateid() {
  static std::promise<Buffer> promise;
  return promise;
}

/// CB_NULL, and a CB_COMPOUND of CB_SEQUENCE and CB_RECALL (RFC 5661, sections 19 and 20).
void serve_callback(svc_req* request, SVCXPRT* xprt) {
  Buffer arguments;
  Buffer results;
  svc_getargs(xprt, xdr_proc(xdr_raw), &arguments);
  // Without a tag, and without referring calls.
  const bool is_recall = arguments.size() > 76 && load<std::uint32_t>(arguments, 16) == 11 &&
                         load<std::uint32_t>(arguments, 56) == 4;
  if (is_recall) {
    results =
        join({words({0, 0, 2, 11, 0}), Bytes(arguments).subspan(20, 24), words({0, 0, 4, 0})});
  } else if (request->rq_proc != 0) {
    results = words({10004, 0, 0});
  }
  svc_sendreply(xprt, xdr_proc(xdr_raw), &results);
  if (is_recall) {
    recalled_stateid().set_value(join({Bytes(arguments).subspan(60, 16)}));
  }
}

}  // namespace

TEST_CASE("NFSv4 reads and writes odd lengths through chunks, before a GETATTR") {
  const std::uint32_t minor_version = GENERATE(0U, 1U, 2U);
  const Scratch directory;
  Nfs nfs(4);
  if (minor_version != 0) {
    nfs.open_session();
    nfs.minor_version = minor_version;
  }
  const Nfs4Case here{putfh, nfs.handle_of(directory), {}};
  const Nfs4Case size_and_owners{getattr, words({2, 1 << 4, 3 << 4}), {}};
  const Buffer anonymous(16);
  const std::uint64_t long_before = nfs.counter("long_reply_bytes");
  std::uint64_t chunked = 0;
  for (const std::uint32_t size : {1, 4097, 70'001, 500'003}) {
    CAPTURE(minor_version, size);
    const std::string name = std::to_string(size);
    std::ofstream(directory.path / name).flush();
    const Nfs4Case file{lookup, text(name), {}};
    const Buffer data = noise(size, size);

    const Buffer written =
        nfs.compound({here,
                      file,
                      {write, join({anonymous, words({0, 0, 2}), opaque(data)}), {}},
                      size_and_owners});
    CHECK(load<std::uint64_t>(slice(written, 64, 8)) == size);
    CHECK((contents_of(directory.path / name) == data));

    const Buffer got = nfs.compound(
        {here, file, {read, join({anonymous, words({0, 0, size + 6})}), {}}, size_and_owners});
    CHECK((opaque_at(got, 28) == data));
    CHECK(load<std::uint64_t>(slice(got, 32 + padded(size) + 24, 8)) == size);
    chunked += size > 4096 ? size : 0;
  }
  CHECK(nfs.counter("read_chunk_bytes") == chunked);
  CHECK(nfs.counter("write_chunk_bytes") == chunked);
  CHECK(nfs.counter("long_reply_bytes") == long_before);
  CHECK(nfs.counter("long_call_bytes") == 0);
}

TEST_CASE("a delegation is recalled over the RDMA connection, and returned") {
  const Scratch directory;
  std::ofstream(directory.path / "file") << "fresh";
  Nfs nfs(4);
  REQUIRE(rpcrdma_clnt_serve(nfs.client.get(), callback_program, 1, serve_callback) == 0);
  nfs.open_session();

  const Nfs4Case here{putfh, nfs.handle_of(directory), {}};
  const Buffer opened = nfs.compound(
      {here,
       {open, join({words({0, 1, 0, 0, 0}), text("owner"), words({0, 0}), text("file")}), {}}});
  const std::size_t delegation = 60 + 4UL * load<std::uint32_t>(opened, 56);
  constexpr std::uint32_t open_delegate_read = 1;
  REQUIRE(load<std::uint32_t>(slice(opened, delegation, 4)) == open_delegate_read);
  const Buffer stateid = slice(opened, delegation + 4, 16);

  // The open waits until the delegation is back. No thread is inside a call meanwhile.
  auto conflict = std::async(std::launch::async, [&] {
    return std::ofstream(directory.path / "file", std::ios::app).good();
  });
  auto recalled = recalled_stateid().get_future();
  REQUIRE(recalled.wait_for(60s) == std::future_status::ready);
  CHECK(recalled.get() == stateid);
  CHECK(conflict.wait_for(0s) == std::future_status::timeout);

  const Nfs4Case file{lookup, text("file"), {}};
  nfs.compound({here,
                file,
                {delegreturn, stateid, {}},
                {close, join({words({0}), slice(opened, 16, 16)}), {}}});
  CHECK(conflict.get());
  CHECK(nfs.counter("replies_sent") >= 1);
  CHECK(nfs.counter("reconnects") == 0);
}

TEST_CASE("long links and directories come whole in NFSv3 and NFSv4") {
  const Scratch directory;
  for (int i = 0; i < 300; ++i) {
    std::ofstream(directory.path / ("entry-" + std::to_string(i))).flush();
  }
  const std::string target(4001, 'x');
  Nfs v4(4);
  const Buffer handle = v4.handle_of(directory);  // Linux has the same handles in both versions

  v4.compound({{putfh, handle, {}},
               {create, join({words({5}), text(target), text("four"), words({0, 0})}), {}}});
  CHECK(fs::read_symlink(directory.path / "four") == target);
  CHECK(v4.counter("read_chunk_bytes") == target.size());
  CHECK(opaque(opaque_at(
            v4.compound({{putfh, handle, {}}, {lookup, text("four"), {}}, {readlink, {}, {}}}),
            24)) == text(target));
  CHECK(v4.counter("write_chunk_bytes") == 0);
  const Buffer listed =
      v4.compound({{putfh, handle, {}}, {readdir, words({0, 0, 0, 0, 60'000, 60'000, 1, 2}), {}}});
  CHECK(listed.size() > 300UL * 32);
  CHECK(load<std::uint32_t>(listed, listed.size() - 4) == 1);
  v4.compound({{putfh, handle, {}}, {getattr, words({1, 1 << 12}), {}}});

  const Nfs v3(3);
  const Buffer created =
      v3.call(10, join({handle, text("three"), words({0, 0, 0, 0, 0, 0}), text(target)}));
  REQUIRE(slice(created, 0, 8) == words({0, 1}));
  CHECK(fs::read_symlink(directory.path / "three") == target);
  CHECK(opaque(opaque_at(v3.call(5, opaque(opaque_at(created, 8))), 92)) == text(target));
  CHECK(v3.counter("read_chunk_bytes") == target.size());
  CHECK(v3.counter("write_chunk_bytes") == target.size());
  for (const std::uint32_t count : {1000, 3600, 20'001}) {
    const Buffer entries = v3.call(17, join({handle, words({0, 0, 0, 0, count, count})}));
    CHECK(load<std::uint32_t>(entries) == 0);
    CHECK(entries.size() > count - 300);
  }
  CHECK(load<std::uint32_t>(Nfs(3, 100227).call(1, join({handle, words({15})}))) == 0);
}

TEST_CASE("Linux takes a long call") {
  const Scratch directory;
  std::ofstream(directory.path / "file").flush();
  Nfs nfs(4);
  const Buffer data = noise(20'001);
  const std::string target(4001, 'x');
  const Nfs4Case here{putfh, nfs.handle_of(directory), {}};
  // With two items, what is left after reducing one does not fit inline.
  nfs.compound({here,
                {lookup, text("file"), {}},
                {write, join({Buffer(16), words({0, 0, 2}), opaque(data)}), {}},
                here,
                {create, join({words({5}), text(target), text("link"), words({0, 0})}), {}}});
  CHECK(fs::read_symlink(directory.path / "link") == target);
  CHECK((contents_of(directory.path / "file") == data));
  CHECK(nfs.counter("long_call_bytes") > data.size());
}

}  // namespace rpcrdma::test
