#include <nlohmann/json.hpp>

#include "output.hpp"

namespace rpcrdma::stat_tool {
namespace {

using Json = nlohmann::ordered_json;

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json json_of(const std::optional<Address>& address) {
  return address ? Json(address->to_string()) : Json();
}

Json json_of(const std::optional<LastError>& error) {
  return error ? Json{{"text", error->text}, {"age_seconds", in_seconds(error->age)}} : Json();
}

Json json_of(const Memory& memory) {
  return {{"bytes", memory.bytes}, {"limit", or_null(memory.limit)}};
}

Json json_of(const Counters& counters) {
  Json::object_t json;
  json.reserve(counter_names.size());
  for (const auto& [name, counter] : counter_names) {
    json.emplace_back(name, counters.*counter);  // unlike emplace(), this does not search
  }
  return json;
}

Json json_of(const Listener& listener) {
  Json json;
  json["local"] = json_of(listener.local);
  json["fabric"] = listener.fabric;
  json["state"] = name_of(listener.state);
  json["age_seconds"] = in_seconds(listener.age);
  return json;
}

Json json_of(const Connection& connection) {
  Json json = json_of(static_cast<const Listener&>(connection));
  json.get_ref<Json::object_t&>().reserve(12);  // growing copies every member
  json["peer"] = json_of(connection.peer);
  json["role"] = name_of(connection.role);
  json["device"] = connection.device.empty() ? Json() : Json(connection.device);
  json["credits_in_use"] = connection.credits_in_use;
  json["credits_granted"] = connection.credits_granted;
  json["waits_for_memory"] = connection.waits_for_memory;
  json["last_error"] = json_of(connection.last_error);
  json["counters"] = json_of(connection.counters);
  return json;
}

Json json_of(const std::pair<const Procedure, stats::ProcedureFigures>& row) {
  const auto& [procedure, figures] = row;
  return {{"side", name_of(procedure.side)},
          {"program", procedure.program},
          {"version", procedure.version},
          {"procedure", procedure.name},
          {"calls", figures.calls},
          {"errors", figures.errors},
          {"call_bytes", figures.call_bytes},
          {"reply_bytes", figures.reply_bytes},
          {"mean_seconds", or_null(mean_seconds(figures.answer_ns, figures.timed_calls))},
          {"mean_wait_seconds", or_null(mean_seconds(figures.wait_ns, figures.timed_calls))}};
}

Json json_of(const Hint& hint) {
  return {{"cause", hint.cause}, {"text", hint.text}};
}

Json list_of(const auto& items) {
  Json list = Json::array();
  for (const auto& item : items) {
    list.push_back(json_of(item));
  }
  return list;
}

Json json_of(const Report& report) {
  const Process& process = report.process;
  Json json{{"pid", process.pid},
            {"command", process.command},
            {"stopped", process.is_stopped},
            {"complete", process.flaw.empty()},
            {"locked_memory", json_of(process.locked)},
            {"bulk_memory", json_of(process.bulk)},
            {"counters", json_of(process.counters)},
            {"last_error", json_of(process.last_error)},
            {"hints", list_of(report.hints)},
            {"procedures", list_of(process.procedures)},
            {"listeners", list_of(process.listeners)}};
  if (process.last_error) {
    json["last_error"]["peer"] = json_of(process.last_error_peer);
  }
  for (std::size_t i = 0; i < process.turned_away.size(); ++i) {
    json["turned_away"][stats::refusal_names[i]] = process.turned_away[i];
  }
  if (report.activity) {
    json["interval"] = {{"seconds", report.activity->seconds},
                        {"procedures", list_of(report.activity->procedures)}};
  }
  json["connections"] = list_of(process.connections);
  return json;
}

}  // namespace

std::string as_json(std::span<const Report> reports) {
  Json all;
  Json& processes = all["processes"] = Json::array();
  for (const Report& report : reports) {
    processes.push_back(json_of(report));
  }
  return all.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace rpcrdma::stat_tool
