// Calls and servers in terms of rpcgen's types and XDR routines. Of the C++ headers, only this one
// needs libtirpc.
#pragma once

#include <rpcrdma/detail/boost_version.hpp>
// Only then the headers that an older Boost lacks.
#include <atomic>
#include <boost/asio/associator.hpp>
#include <functional>
#include <optional>
#include <random>
#include <rpcrdma/detail/xdr.hpp>
#include <rpcrdma/rpcrdma.hpp>

namespace rpcrdma {

/// The values of its errors are those of libtirpc's clnt_stat.
[[gnu::visibility("default")]] inline const std::error_category& rpc_category() noexcept {
  struct Category final : std::error_category {
    [[nodiscard]] const char* name() const noexcept override { return "rpc"; }
    [[nodiscard]] std::string message(int status) const override {
      return ::clnt_sperrno(static_cast<clnt_stat>(status));
    }
  };
  static const Category category;
  return category;
}

/// To compare an error with, as in `error == rpc_error(RPC_PROCUNAVAIL)`.
inline std::error_code rpc_error(clnt_stat status) {
  return status == RPC_SUCCESS ? std::error_code() : std::error_code(status, rpc_category());
}

template <typename T>
using XdrRoutine = bool_t (*)(XDR*, T*);

/// For a procedure without arguments, or without a result.
struct Nothing {};
inline bool_t xdr_nothing(XDR* /*xdr*/, Nothing* /*nothing*/) {
  return TRUE;
}

/// Owns a decoded value, and what its XDR routine has allocated. After an error it is empty.
template <typename T>
class Decoded {
 public:
  Decoded() = default;
  /// Empty if `routine` fails.
  Decoded(XdrRoutine<T> routine, XDR* from) : value_(new Box{}, Free{routine}) {
    if (routine(from, &value_->value) == FALSE) {
      value_.reset();
    }
  }

  explicit operator bool() const { return value_ != nullptr; }
  T& operator*() const { return value_->value; }
  T* operator->() const { return &value_->value; }

 private:
  struct Box {
    T value;
  };
  struct Free {
    void operator()(Box* box) const {
      XDR xdr{};
      xdr.x_op = XDR_FREE;
      routine(&xdr, &box->value);
      std::default_delete<Box>()(box);
    }
    XdrRoutine<T> routine;
  };

  std::unique_ptr<Box, Free> value_;
};

/// What AUTH_SYS says of a caller (RFC 5531, appendix A).
struct AuthSys {
  /// With this process's effective ids, and its first 16 groups. Throws std::system_error.
  static AuthSys of_process();

  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<gid_t> groups{};
  std::string machine{};
};

namespace detail {

inline bool_t decode_nothing(XDR* /*xdr*/, void* /*value*/) {
  return TRUE;
}

/// An XDR routine only reads what it encodes.
template <typename T>
bool encode(XdrRoutine<T> routine, XDR* xdr, const T& value) {
  return routine(xdr, const_cast<T*>(&value)) != FALSE;  // NOLINT(*-const-cast)
}

inline std::optional<AuthSys> to_auth_sys(const opaque_auth& credential) {
  XdrReader reader({boost::asio::buffer(credential.oa_base, credential.oa_length)});
  const Decoded<authunix_parms> parms(::xdr_authunix_parms, reader.xdr());
  if (!parms) {
    return std::nullopt;
  }
  const std::span groups(parms->aup_gids, parms->aup_len);
  return AuthSys{
      parms->aup_uid, parms->aup_gid, {groups.begin(), groups.end()}, parms->aup_machname};
}

/// Reads a reply up to its results.
inline clnt_stat status_of(XDR* xdr) {
  std::array<char, MAX_AUTH_BYTES> verifier{};
  rpc_msg header{};
  header.acpted_rply.ar_verf.oa_base = verifier.data();
  header.acpted_rply.ar_results.proc = to_xdrproc(decode_nothing);
  if (::xdr_replymsg(xdr, &header) == FALSE) {
    return RPC_CANTDECODERES;
  }
  rpc_err error{};
  ::_seterr_reply(&header, &error);
  return error.re_status;
}

/// Keeps a call's bytes, and turns its Reply into a result.
template <typename Handler, typename Result>
struct Decoding {
  void operator()(boost::system::error_code error, Reply reply) {
    Decoded<Result> result;
    if (message.empty()) {
      error = rpc_error(RPC_CANTENCODEARGS);
    } else if (!error) {
      XdrReader reader(reply.message());
      const clnt_stat status = status_of(reader.xdr());
      result = status == RPC_SUCCESS ? Decoded(routine, reader.xdr()) : Decoded<Result>();
      error = rpc_error(status == RPC_SUCCESS && !result ? RPC_CANTDECODERES : status);
    }
    reply = {};
    std::move(handler)(error, std::move(result));
  }

  Handler handler;
  XdrRoutine<Result> routine;
  std::vector<char> message;
};

}  // namespace detail

inline AuthSys AuthSys::of_process() {
  const auto destroy = [](AUTH* auth) { auth_destroy(auth); };
  const std::unique_ptr<AUTH, decltype(destroy)> auth(::authunix_create_default(), destroy);
  if (!auth) {
    throw std::system_error(errno, std::generic_category(), "authunix_create_default");
  }
  return detail::to_auth_sys(auth->ah_cred).value();
}

/// Calls one version of a program on a connection, from any thread. Copies share their XIDs.
class Caller {
 public:
  /// Without `credential`, its calls have AUTH_NONE. Throws std::system_error for one that has
  /// over 16 groups or too long a name.
  Caller(const Connection& connection, std::uint32_t program, std::uint32_t version,
         std::optional<AuthSys> credential = std::nullopt)
      : connection_(connection), program_(program), version_(version) {
    if (credential) {
      authunix_parms parms{0,
                           credential->machine.data(),
                           credential->uid,
                           credential->gid,
                           static_cast<u_int>(credential->groups.size()),
                           credential->groups.data()};
      credential_ = detail::to_xdr([&](XDR* xdr) { return ::xdr_authunix_parms(xdr, &parms); });
      if (credential_.empty()) {
        throw std::system_error(Errc::invalid_argument, "AUTH_SYS");
      }
    }
  }

  /// Encodes `arguments` before it returns, and completes as void(error_code, Decoded<Result>). A
  /// call that was denied or not accepted gives an rpc_error().
  template <typename Arguments, typename Result, typename Token>
  auto async_call(std::uint32_t procedure, XdrRoutine<Arguments> encode,
                  const std::type_identity_t<Arguments>& arguments, XdrRoutine<Result> decode,
                  const CallOptions& options, Token&& token) const {
    rpc_msg header = header_for(procedure);
    // The connection refuses an empty message, and so completes a call that cannot be encoded.
    std::vector<char> message = detail::to_xdr([&](XDR* xdr) {
      return ::xdr_callmsg(xdr, &header) != FALSE && detail::encode(encode, xdr, arguments);
    });
    return boost::asio::async_initiate<Token, void(boost::system::error_code, Decoded<Result>)>(
        [connection = connection_, decode, options](auto handler, std::vector<char> bytes) {
          const boost::asio::const_buffer whole = boost::asio::buffer(bytes);
          connection.async_call(whole, options,
                                detail::Decoding<decltype(handler), Result>{
                                    std::move(handler), decode, std::move(bytes)});
        },
        token, std::move(message));
  }

  template <typename Arguments, typename Result, typename Token>
  auto async_call(std::uint32_t procedure, XdrRoutine<Arguments> encode,
                  const std::type_identity_t<Arguments>& arguments, XdrRoutine<Result> decode,
                  Token&& token) const {
    return async_call(procedure, encode, arguments, decode, CallOptions{},
                      std::forward<Token>(token));
  }

 private:
  [[nodiscard]] rpc_msg header_for(std::uint32_t procedure) const {
    rpc_msg header{};
    header.rm_xid = ++*last_xid_;
    header.rm_direction = CALL;
    header.rm_call = {RPC_MSG_VERSION, program_, version_, procedure, {}, {}};
    if (!credential_.empty()) {
      header.rm_call.cb_cred = {AUTH_SYS,
                                const_cast<char*>(credential_.data()),  // NOLINT(*-const-cast)
                                static_cast<u_int>(credential_.size())};
    }
    return header;
  }

  Connection connection_;
  std::uint32_t program_;
  std::uint32_t version_;
  std::vector<char> credential_;
  /// A server's reply cache would confuse two runs of a program whose XIDs began alike.
  std::shared_ptr<std::atomic<std::uint32_t>> last_xid_ =
      std::make_shared<std::atomic<std::uint32_t>>(std::random_device()());
};

/// A call for a Dispatcher's handler to answer once, now or later. If it is destroyed unanswered,
/// so is its Request.
template <typename Result>
class Call {
 public:
  Call(Request request, std::optional<AuthSys> credential, XdrRoutine<Result> encode)
      : request_(std::move(request)), credential_(std::move(credential)), encode_(encode) {}

  /// Nothing for AUTH_NONE.
  [[nodiscard]] const std::optional<AuthSys>& credential() const { return credential_; }
  [[nodiscard]] Connection connection() const { return request_.connection(); }

  /// If `result` cannot be encoded, the caller gets SYSTEM_ERR, and this gives an rpc_error().
  std::error_code reply(const Result& result) {
    auto header = reply_header(request_.xid());
    const std::vector<char> message = detail::to_xdr([&](XDR* xdr) {
      return ::xdr_opaque(xdr, reinterpret_cast<char*>(header.data()), header.size()) != FALSE &&
             detail::encode(encode_, xdr, result);
    });
    if (message.empty()) {
      fail();
      return rpc_error(RPC_CANTENCODEARGS);
    }
    return request_.reply(boost::asio::buffer(message));
  }

  std::error_code fail(AcceptStat why = AcceptStat::system_err) {
    return request_.reply(boost::asio::buffer(reply_header(request_.xid(), why)));
  }

  std::error_code deny(auth_stat why = AUTH_TOOWEAK) {
    return request_.reply(
        boost::asio::buffer(xdr_words(request_.xid(), REPLY, MSG_DENIED, AUTH_ERROR, why)));
  }

 private:
  Request request_;
  std::optional<AuthSys> credential_;
  XdrRoutine<Result> encode_;
};

struct ProcedureId {
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;

  friend auto operator<=>(const ProcedureId&, const ProcedureId&) = default;
};

/// Hands each request to the handler of its procedure, and answers all others as RFC 5531 says.
/// It takes AUTH_NONE and AUTH_SYS. Procedure 0 needs no handler.
class Dispatcher {
 public:
  /// `handler` is void(Decoded<Arguments>, Call<Result>).
  template <typename Arguments, typename Result, typename Handler>
  void on(ProcedureId id, XdrRoutine<Arguments> decode, XdrRoutine<Result> encode,
          Handler handler) {
    handlers_[id] = [decode, encode, handler = std::move(handler)](
                        Request request, std::optional<AuthSys> credential, XDR* xdr) mutable {
      Decoded arguments(decode, xdr);
      Call<Result> call(std::move(request), std::move(credential), encode);
      if (arguments) {
        handler(std::move(arguments), std::move(call));
      } else {
        call.fail(AcceptStat::garbage_args);
      }
    };
  }

  /// For what async_receive() of a Server or a Client has given. Several threads may call it at
  /// once, if the handlers allow that. What a handler throws leaves it.
  void dispatch(Request request) const {
    detail::XdrReader reader(
        {boost::asio::buffer(request.message().data(), request.message().size())});
    std::array<std::array<char, MAX_AUTH_BYTES>, 2> bodies{};
    rpc_msg header{};
    header.rm_call.cb_cred.oa_base = bodies[0].data();
    header.rm_call.cb_verf.oa_base = bodies[1].data();
    const bool is_read = ::xdr_callmsg(reader.xdr(), &header) != FALSE;
    const enum_t flavor = header.rm_call.cb_cred.oa_flavor;
    auto credential =
        is_read && flavor == AUTH_SYS ? detail::to_auth_sys(header.rm_call.cb_cred) : std::nullopt;
    if (!is_read || (flavor != AUTH_NONE && !credential)) {
      Call<Nothing>(std::move(request), {}, xdr_nothing)
          .deny(!is_read || flavor == AUTH_SYS ? AUTH_BADCRED : AUTH_REJECTEDCRED);
    } else if (const auto found =
                   handlers_.find({request.program(), request.version(), request.procedure()});
               found != handlers_.end()) {
      found->second(std::move(request), std::move(credential), reader.xdr());
    } else {
      answer_without_handler(request);
    }
  }

 private:
  void answer_without_handler(Request& request) const {
    const std::uint32_t program = request.program();
    const auto first = handlers_.lower_bound({program, 0, 0});
    const auto end = handlers_.upper_bound({program, UINT32_MAX, UINT32_MAX});
    const auto in_version = handlers_.lower_bound({program, request.version(), 0});
    if (first != end && (in_version == end || in_version->first.version != request.version())) {
      const auto header = reply_header(request.xid(), AcceptStat::prog_mismatch);
      const auto versions = xdr_words(first->first.version, std::prev(end)->first.version);
      request.reply(std::array{boost::asio::buffer(header), boost::asio::buffer(versions)});
      return;
    }
    const AcceptStat known =
        request.procedure() == 0 ? AcceptStat::success : AcceptStat::proc_unavail;
    request.reply(boost::asio::buffer(
        reply_header(request.xid(), first == end ? AcceptStat::prog_unavail : known)));
  }

  std::map<ProcedureId, std::function<void(Request, std::optional<AuthSys>, XDR*)>> handlers_;
};

}  // namespace rpcrdma

/// The caller's handler decides on the executor, the allocator and cancellation.
template <template <typename, typename> class Associator, typename Handler, typename Result,
          typename Default>
struct boost::asio::associator<Associator, rpcrdma::detail::Decoding<Handler, Result>, Default>
    : Associator<Handler, Default> {
  static auto get(const rpcrdma::detail::Decoding<Handler, Result>& decoding,
                  const Default& otherwise = Default()) noexcept {
    return Associator<Handler, Default>::get(decoding.handler, otherwise);
  }
};
