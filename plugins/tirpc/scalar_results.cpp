#include "tirpc/scalar_results.hpp"

namespace rpcrdma::tirpc {
namespace {

template <typename... Routines>
bool is_one_of(xdrproc_t routine, Routines*... others) {
  using Any = void (*)();
  return ((reinterpret_cast<Any>(routine) == reinterpret_cast<Any>(others)) || ...);
}

}  // namespace

bool decodes_scalar(xdrproc_t routine) {
  return routine == nullptr ||
         is_one_of(routine, ::xdr_void, ::xdr_int, ::xdr_u_int, ::xdr_bool, ::xdr_enum, ::xdr_long,
                   ::xdr_u_long, ::xdr_short, ::xdr_u_short, ::xdr_char, ::xdr_u_char, ::xdr_hyper,
                   ::xdr_u_hyper, ::xdr_quad_t, ::xdr_u_quad_t, ::xdr_int32_t, ::xdr_u_int32_t,
                   ::xdr_uint32_t, ::xdr_int64_t, ::xdr_u_int64_t, ::xdr_uint64_t, ::xdr_float,
                   ::xdr_double);
}

}  // namespace rpcrdma::tirpc
