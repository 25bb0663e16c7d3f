#include "binding/nfs4_cases.hpp"

#include <map>

#include "base/text.hpp"

namespace rpcrdma::test {
namespace {

/// Encodes a list of numbers and of the RFCs' type names.
Buffer fields(std::string_view list) {  // NOLINT(misc-no-recursion): types are made of types
  static const std::map<std::string_view, std::string_view> types{
      {"u32", "1"},
      {"bool", "1"},
      {"u64", "0 9"},
      {"opaque", "5 1633837924 1694498816"},
      {"verifier", "u64"},
      {"clientid", "u64"},
      {"stateid", "u32 2 3 4"},
      {"sessionid", "1 2 3 4"},
      {"deviceid", "1 2 3 4"},
      {"time", "u64 u32"},
      {"bitmap", "2 16 2"},
      {"fattr", "bitmap 12 u64 420"},
      {"cinfo", "bool u64 u64"},
      {"owner", "clientid opaque"},
      {"ace", "0 0 u32 opaque"},
      {"denied", "u64 u64 u32 owner"},
      {"opened", "0 stateid cinfo 4 bitmap"},
      {"open", "u32 u32 0 owner"},
      {"secinfo", "0 2 1 6 opaque 0 u32"},
      {"sec_parms", "3 0 1 u32 opaque 0 0 2 5 6 6 u32 opaque opaque"},
      {"protect_ops", "bitmap bitmap"},
      {"impl_id", "1 opaque opaque time"},
      {"chan_attrs", "0 4096 4096 0 8 16"},
      {"netaddr", "opaque opaque"},
      {"netlocs", "3 1 opaque 2 opaque 3 netaddr"},
      {"io_info", "u64 u64"},
  };
  Buffer out;
  for (const std::string_view word : split(list, ' ')) {
    const auto number = parse_number(word);
    out =
        join({out, number ? words({static_cast<std::uint32_t>(*number)}) : fields(types.at(word))});
  }
  return out;
}

struct Text {
  std::uint32_t operation;
  std::string_view arguments;
  std::string_view results;
};

// clang-format off
constexpr auto texts = std::to_array<Text>({
    {3, "u32", "0 u32 u32"},
    {3, "u32", "13"},
    {4, "u32 stateid", "0 stateid"},
    {5, "u64 u32", "0 verifier"},
    {6, "2 opaque fattr", "0 cinfo bitmap"},
    {6, "3 u32 u32 opaque fattr", "0 cinfo bitmap"},
    {6, "4 u32 u32 opaque fattr", "0 cinfo bitmap"},
    {6, "5 opaque opaque fattr", "0 cinfo bitmap"},
    {7, "clientid", "0"},
    {8, "stateid", "0"},
    {9, "bitmap", "0 fattr"},
    {10, "", "0 opaque"},
    {11, "opaque", "0 cinfo"},
    {12, "u32 bool u64 u64 1 u32 stateid u32 owner", "0 stateid"},
    {12, "u32 bool u64 u64 0 stateid u32", "10010 denied"},
    {13, "u32 u64 u64 owner", "0"},
    {13, "u32 u64 u64 owner", "10010 denied"},
    {14, "u32 u32 stateid u64 u64", "0 stateid"},
    {15, "opaque", "0"},
    {16, "", "0"},
    {17, "fattr", "0"},
    {18, "open 0 0 opaque", "opened 0"},
    {18, "open 1 0 fattr 1 u32", "opened 1 stateid bool ace"},
    {18, "open 1 1 fattr 2 stateid opaque", "opened 2 stateid bool 1 u64 ace"},
    {18, "open 1 2 verifier 3 opaque", "opened 2 stateid bool 2 u32 u32 ace"},
    {18, "open 1 3 verifier fattr 4", "opened 3 0"},
    {18, "open 0 5 stateid", "opened 3 1 bool"},
    {18, "open 0 6", "opened 3 2 bool"},
    {19, "bool", "0"},
    {20, "stateid u32", "0 stateid"},
    {21, "stateid u32 u32 0", "0 stateid"},
    {22, "opaque", "0"},
    {23, "", "0"},
    {24, "", "0"},
    {25, "stateid u64 5", "0 bool opaque"},
    {26, "u64 verifier 100 200 bitmap", "0 verifier 1 u64 opaque fattr 1 u64 opaque fattr 0 bool"},
    {27, "", "0 opaque"},
    {28, "opaque", "0 cinfo"},
    {29, "opaque opaque", "0 cinfo cinfo"},
    {30, "clientid", "0"},
    {31, "", "0"},
    {32, "", "0"},
    {33, "opaque", "secinfo"},
    {34, "stateid fattr", "0 bitmap"},
    {34, "stateid fattr", "1 bitmap"},
    {35, "verifier opaque u32 netaddr u32", "0 clientid verifier"},
    {35, "verifier opaque u32 netaddr u32", "10017 netaddr"},
    {36, "clientid verifier", "0"},
    {37, "fattr", "0"},
    {38, "stateid u64 u32 opaque", "0 u32 u32 verifier"},
    {39, "owner", "0"},
    {40, "u32 sec_parms", "0"},
    {41, "sessionid 3 bool", "0 sessionid 3 bool"},
    {42, "verifier opaque u32 0 impl_id", "0 clientid u32 u32 0 u64 opaque opaque impl_id"},
    {42, "verifier opaque u32 1 protect_ops 0", "0 clientid u32 u32 1 protect_ops u64 opaque opaque 0"},
    {42, "verifier opaque u32 2 protect_ops 1 opaque 2 opaque opaque u32 u32 0",
         "0 clientid u32 u32 2 protect_ops u32 u32 u32 u32 1 opaque u64 opaque opaque 0"},
    {43, "clientid u32 u32 chan_attrs 0 chan_attrs 1 u32 u32 sec_parms",
         "0 sessionid u32 u32 chan_attrs 1 u32 chan_attrs 0"},
    {44, "sessionid", "0"},
    {45, "stateid", "0"},
    {46, "bool bitmap time time bitmap bitmap", "0 0 verifier stateid bitmap bitmap bitmap"},
    {46, "bool bitmap time time bitmap bitmap", "0 1 bool"},
    {47, "deviceid 9 100 bitmap", "0 9 opaque bitmap"},
    {47, "deviceid 9 1 bitmap", "10005 u32"},
    {48, "9 2 u64 verifier", "0 u64 verifier 2 deviceid deviceid bool"},
    {49, "u64 u64 bool stateid 1 u64 1 time 9 opaque", "0 1 u64"},
    {49, "u64 u64 bool stateid 0 0 9 opaque", "0 0"},
    {50, "bool 9 u32 u64 u64 u64 stateid 200", "0 bool stateid 2 u64 u64 u32 9 opaque u64 u64 u32 9 opaque"},
    {50, "bool 9 u32 u64 u64 u64 stateid 200", "10058 bool"},
    {51, "bool 9 u32 1 u64 u64 stateid opaque", "0 1 stateid"},
    {51, "bool 9 u32 3", "0 0"},
    {52, "u32", "secinfo"},
    {53, "sessionid u32 u32 u32 bool", "0 sessionid u32 u32 u32 u32 u32"},
    {54, "opaque opaque", "0 opaque"},
    {55, "2 stateid stateid", "0 2 0 10025"},
    {56, "u32 4", "0 0"},
    {56, "u32 6", "0 3 0"},
    {56, "u32 1 u32", "0 1 stateid bool ace"},
    {57, "clientid", "0"},
    {58, "bool", "0"},
    {59, "stateid u64 u64", "0"},
    {60, "stateid stateid u64 u64 u64 bool bool netlocs", "0 1 stateid u64 u32 verifier bool bool"},
    {60, "stateid stateid u64 u64 u64 bool bool 0", "10094 bool bool"},
    {61, "stateid 3 netaddr", "0 time stateid netlocs"},
    {62, "stateid u64 u64", "0"},
    {63, "stateid u64 u64 bitmap", "0 bitmap"},
    {64, "u64 u64 stateid 2 deviceid 5 25 deviceid 5 38", "0"},
    {65, "u64 u64 stateid io_info io_info deviceid 9 opaque", "0"},
    {66, "stateid", "0"},
    {67, "stateid", "0 u64 1 0"},
    {68, "stateid u64 100", "0 bool 2 0 u64 opaque 1 u64 u64"},
    {69, "stateid u64 u32", "0 bool u64"},
    {70, "stateid u32 u64 u64 u64 u64 u32 u64 opaque", "0 0 u64 u32 verifier"},
    {71, "stateid stateid u64 u64 u64", "0"},
    {72, "opaque", "0 opaque"},
    {73, "u32 opaque opaque", "0 cinfo"},
    {74, "u64 100", "0 u64 2 opaque opaque bool"},
    {75, "opaque", "0 cinfo"},
    {10044, "", "10044"},
});
// clang-format on

Buffer each_of(const std::vector<Nfs4Case>& operations, Buffer Nfs4Case::* part) {
  Buffer out = words({static_cast<std::uint32_t>(operations.size())});
  for (const Nfs4Case& each : operations) {
    const Buffer next = join({words({each.operation}), each.*part});
    out.insert(out.end(), next.begin(), next.end());
  }
  return out;
}

}  // namespace

std::vector<Nfs4Case> nfs4_cases() {
  std::vector<Nfs4Case> cases;
  cases.reserve(texts.size());
  for (const Text& text : texts) {
    cases.push_back({text.operation, fields(text.arguments), fields(text.results)});
  }
  return cases;
}

Buffer compound_arguments(std::uint32_t minor_version, const std::vector<Nfs4Case>& operations) {
  return join(
      {fields("opaque"), words({minor_version}), each_of(operations, &Nfs4Case::arguments)});
}

Buffer compound_results(const std::vector<Nfs4Case>& operations) {
  return join({fields("0 opaque"), each_of(operations, &Nfs4Case::results)});
}

Nfs4Case nfs4_read(std::uint32_t count, Bytes data) {
  return {25, join({fields("stateid u64"), words({count})}),
          join({fields("0 bool"), opaque(data)})};
}

Nfs4Case nfs4_write(Bytes data) {
  return {38, join({fields("stateid u64 u32"), opaque(data)}), fields("0 u32 u32 verifier")};
}

Nfs4Case nfs4_getattr(std::initializer_list<std::uint32_t> mask, Bytes values) {
  const Buffer bitmap = join({words({static_cast<std::uint32_t>(mask.size())}), words(mask)});
  return {9, bitmap, join({words({0}), bitmap, opaque(values)})};
}

}  // namespace rpcrdma::test
