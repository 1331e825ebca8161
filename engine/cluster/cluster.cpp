#include "engine/cluster/cluster.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/files/file.hpp"

namespace actorflow {
namespace {

using Json = nlohmann::ordered_json;

constexpr int max_depth = 4;

struct Range {
  double least, most;
  bool is_whole = false;
};
constexpr Range rate{1e-6, 1e9}, from_zero{0, 1e9}, count{1, 65535, true};

struct Figure {
  std::string section, key;
  double* value;
  Range range;
};

// One that must be given starts outside its range.
std::vector<Figure> figures_of(Cluster& cluster) {
  auto& [device, host, network, description] = cluster;
  return {
      {"device", "float32_tflops", &device.float32_tflops, rate},
      {"device", "float16_tflops", &device.float16_tflops, rate},
      {"device", "sustained_fraction", &device.sustained_fraction, {0.001, 1}},
      {"device", "multiprocessors", &device.multiprocessors, count},
      {"device", "tile_size", &device.tile_size, count},
      {"device", "gigaelements_per_s", &device.gigaelements_per_s, from_zero},
      {"device", "memory_gib", &device.memory_gib, rate},
      {"device", "memory_bandwidth_gb_per_s", &device.memory_bandwidth_gb_per_s, rate},
      {"device", "kernel_us", &device.kernel_us, from_zero},
      {"device", "launch_us", &device.launch_us, from_zero},
      {"device", "pass_us", &device.pass_us, from_zero},
      {"device", "overlap", &device.overlap, {0, 1}},
      {"host", "devices", &host.devices, count},
      {"host", "link_bandwidth_gb_per_s", &host.link_bandwidth_gb_per_s, rate},
      {"host", "link_latency_us", &host.link_latency_us, from_zero},
      {"host", "switch_bandwidth_gb_per_s", &host.switch_bandwidth_gb_per_s, from_zero},
      {"host", "switch_latency_us", &host.switch_latency_us, from_zero},
      {"network", "adapters_per_host", &network.adapters_per_host, {0, 65535, true}},
      {"network", "adapter_bandwidth_gb_per_s", &network.adapter_bandwidth_gb_per_s,
       network.adapters_per_host > 0 ? rate : from_zero},
      {"network", "latency_us", &network.latency_us, from_zero},
  };
}

bool is_in_range(const Figure& figure) {
  const double value = *figure.value;
  return value >= figure.range.least && value <= figure.range.most &&
         (!figure.range.is_whole || value == std::trunc(value));
}

std::string text_of(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void read_section(const std::string& section, const Json& object, std::vector<Figure> figures) {
  std::erase_if(figures, [&](const Figure& figure) { return figure.section != section; });
  check(!figures.empty(), "'{}' is not one of description, device, host, network", section);
  check(object.is_object(), "{} is {}, but must be an object", section, text_of(object));
  std::vector<std::string_view> keys;
  keys.reserve(figures.size());
  for (const Figure& figure : figures) keys.emplace_back(figure.key);
  for (const auto& [key, value] : object.items()) {
    const auto figure = std::ranges::find(figures, key, &Figure::key);
    check(figure != figures.end(), "{} has no key '{}'; its keys are {}", section, key,
          fmt::join(keys, ", "));
    check(value.is_number(), "{}.{} is {}, but must be a number", section, key, text_of(value));
    *figure->value = value;
  }
}

}  // namespace

int64_t Cluster::memory_bytes() const { return std::llround(std::ldexp(device.memory_gib, 30)); }

void Cluster::validate() const {
  Cluster copy = *this;
  for (const Figure& figure : figures_of(copy)) {
    check(is_in_range(figure), "{}.{} is {}, but must be a {} from {:g} to {:g}", figure.section, figure.key,
          *figure.value, figure.range.is_whole ? "whole number" : "number", figure.range.least,
          figure.range.most);
  }
}

Cluster parse_cluster(std::string_view json) {
  const Json root = Json::parse(json, [](int depth, Json::parse_event_t, Json&) {
    check(depth <= max_depth, "it is nested too deeply");
    return true;
  });
  check(root.is_object(), "it must hold one JSON object");
  Cluster cluster;
  for (const auto& [section, value] : root.items()) {
    if (section == "description") {
      check(value.is_string(), "description is {}, but must be a string", text_of(value));
      cluster.description = value;
    } else {
      read_section(section, value, figures_of(cluster));
    }
  }
  for (const Figure& figure : figures_of(cluster)) {
    check(is_in_range(figure) || (root.contains(figure.section) && root[figure.section].contains(figure.key)),
          "{}.{} is missing", figure.section, figure.key);
  }
  cluster.validate();
  return cluster;
}

Cluster read_cluster(const std::filesystem::path& path) {
  const std::string text = read_whole_file(path);
  return in_context([&] { return fmt::format("cluster file '{}'", path.string()); },
                    [&] { return parse_cluster(text); });
}

std::string format_as(const Cluster& cluster) {
  Cluster copy = cluster;
  Json root{{"description", cluster.description}};
  for (const Figure& figure : figures_of(copy))
    root[figure.section][figure.key] = Json::parse(fmt::format("{:.5g}", *figure.value));
  return text_of(root, 2);
}

}  // namespace actorflow
