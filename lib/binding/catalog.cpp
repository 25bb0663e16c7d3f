#include "binding/catalog.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/permanent.hpp"
#include "binding/nfs.hpp"
#include "binding/walker.hpp"

namespace rpcrdma::binding {
namespace {

std::vector<Program> built_in() {
  return {nfs4(), nfs3(), nfs2(), nfsacl(3), nfsacl(2)};
}

/// By convention procedure 0 does nothing (RFC 5531, section 12.1).
Procedure null_procedure() {
  return {0, {}, {}, Resend::safe};
}

const Program* find_program(const auto& programs, std::uint32_t number, std::uint32_t version) {
  for (const Program& program : programs) {
    if (program.number == number && program.version == version) {
      return &program;
    }
  }
  return nullptr;
}

[[noreturn]] void refuse(std::uint32_t procedure, std::string_view why) {
  throw Failure(Errc::invalid_argument,
                fmt::format("the description of procedure {} {}", procedure, why));
}

Field translate(std::uint32_t procedure, const rpcrdma_field& field) {
  switch (field.kind) {
    case RPCRDMA_FIXED:
      if (field.size % word_size != 0) {
        refuse(procedure, "has an RPCRDMA_FIXED whose size is no multiple of 4");
      }
      return fixed(field.size);
    case RPCRDMA_OPAQUE:
      return opaque(field.size);
    case RPCRDMA_BULK:
      return bulk(field.size);
    case RPCRDMA_COUNT:
      return count();
    case RPCRDMA_STATUS:
      return status();
    case RPCRDMA_REST:
      return rest(field.size);
    default:
      refuse(procedure, "has a field of unknown kind; does its list end in RPCRDMA_END?");
  }
}

Layout translate_all(std::uint32_t procedure, const rpcrdma_field* fields) {
  Layout layout;
  for (; fields != nullptr && fields->kind != RPCRDMA_END; fields = std::next(fields)) {
    if (!layout.empty() && layout.back().kind == Field::Kind::rest) {
      refuse(procedure, "goes on after RPCRDMA_REST");
    }
    layout.push_back(translate(procedure, *fields));
  }
  return layout;
}

}  // namespace

void Catalog::describe(const rpcrdma_program& description) {
  if (find_program(described_, description.program, description.version) != nullptr) {
    throw Failure(static_cast<Errc>(EEXIST),
                  fmt::format("program {} version {} has a description already",
                              description.program, description.version));
  }
  Program program{description.program, description.version, {}};
  auto& procedures = program.procedures;
  for (const rpcrdma_procedure& each : std::span(description.procedures, description.count)) {
    if ((each.flags & ~RPCRDMA_IDEMPOTENT) != 0) {
      refuse(each.number, "has an unknown flag");
    }
    procedures.push_back({each.number, translate_all(each.number, each.arguments),
                          translate_all(each.number, each.results),
                          each.flags == RPCRDMA_IDEMPOTENT ? Resend::rewrites : Resend::unsafe});
  }
  std::ranges::sort(procedures, {}, &Procedure::number);
  if (const auto twin = std::ranges::adjacent_find(procedures, {}, &Procedure::number);
      twin != procedures.end()) {
    refuse(twin->number, "is given twice");
  }
  described_.push_back(std::move(program));
  last_key_ = no_key;
}

const Procedure* Catalog::find(const wire::RpcCall& call) const {
  const Key key{call.program, call.version, call.procedure, raw(call.protection)};
  if (key != last_key_) [[unlikely]] {
    last_found_ = look_up(call);
    last_key_ = key;
  }
  return last_found_;
}

[[gnu::noinline]] const Procedure* Catalog::look_up(const wire::RpcCall& call) const {
  if (call.protection == wire::Protection::wrapped) {
    return nullptr;
  }
  const Program* program = find_program(described_, call.program, call.version);
  if (program == nullptr) {
    program = find_program(Permanent<built_in>::get(), call.program, call.version);
  }
  if (program != nullptr) {
    if (const Procedure* found = find_procedure(program->procedures, call.procedure)) {
      return found;
    }
  }
  const bool is_null = call.procedure == 0 && call.protection == wire::Protection::none;
  return is_null ? &Permanent<null_procedure>::get() : nullptr;
}

rpcrdma_resend Catalog::resend_kind(Bytes message) const {
  wire::Reader in(message);
  wire::RpcCall call;
  wire::read_call(in, call);
  if (call.protection != wire::Protection::none) {
    return RPCRDMA_RESEND_GSS;
  }
  if (call.program == nfs_program && call.version == 4 && call.procedure != 0) {
    wire::Reader compound = in;
    compound.skip(padded(compound.word()));  // the tag
    if (const std::uint32_t minor_version = compound.word(); minor_version != 0) {
      return RPCRDMA_RESEND_SESSION;
    }
  }
  const Procedure* procedure = find(call);
  Shape shape;
  return procedure != nullptr && read_arguments(*procedure, in, shape) && shape.may_resend
             ? RPCRDMA_RESEND_IDEMPOTENT
             : RPCRDMA_RESEND_CACHED;
}

bool is_tied_to_connection(const Gather& message) {
  constexpr std::uint32_t bind_conn_to_session = 41;
  constexpr std::uint32_t create_session = 43;
  wire::Reader in(message);
  wire::RpcCall call;
  wire::read_call(in, call);
  if (call.protection != wire::Protection::none) {
    return true;
  }
  if (call.program != nfs_program || call.version != 4) {
    return false;
  }
  in.skip(padded(in.word()) + 2 * word_size);  // the tag, the minor version and the count
  const std::uint32_t operation = in.word();
  return operation == bind_conn_to_session || operation == create_session;
}

bool caller_resends(const wire::RpcCall& call) {
  return call.program == nfs_program || call.program == nfsacl_program ||
         call.protection != wire::Protection::none;
}

}  // namespace rpcrdma::binding
