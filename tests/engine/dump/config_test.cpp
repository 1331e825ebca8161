#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engine/dump/config.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Parsed {
  explicit Parsed(const std::string& common, const std::string& blocks = "")
      : options(parse_dump_config(R"({"common_dump_settings": {"path": "out")" + common + "}" + blocks + "}",
                                  {}, [this](const std::string& text) { warnings.push_back(text); })) {}

  std::vector<std::string> warnings;
  DumpOptions options;
};

}  // namespace

TEST_CASE("dump iterations are numbers and inclusive ranges") {
  const Iterations some = Iterations::parse(" 0 | 5 - 8|100-120");
  for (uint64_t number : {0, 5, 8, 100, 120}) CHECK(some.contains(number));
  for (uint64_t number : {1, 4, 9, 99, 121}) CHECK_FALSE(some.contains(number));
  CHECK(Iterations::parse("all").contains(12345));
  for (const char* text : {"5-", "8-5", "1--2", "", "1|", "-1", "1,2", "99999999999999999999999"})
    CHECK_THROWS_WITH(Iterations::parse(text), ContainsSubstring("0|5-8"));
}

TEST_CASE("dump configurations take a default for each missing key") {
  const Parsed parsed("");
  CHECK(parsed.warnings.empty());
  CHECK(parsed.options.nodes == DumpNodes::all);
  CHECK(parsed.options.ports == DumpPorts::both);
  CHECK(parsed.options.is_logical);
  CHECK_FALSE(parsed.options.is_synchronous);
  CHECK(Parsed(R"(, "iteration": 0)").options.iterations.contains(7));
  CHECK(Parsed("", R"(, "e2e_dump_settings": {"sample_mode": 1})").options.sample == 100);
}

TEST_CASE("dump configuration errors name the key, the value and what is allowed") {
  const std::pair<std::string, std::string> cases[] = {
      {R"("dump_mode": 3)", "dump_mode is 3, but must be a whole number from 0 to 2"},
      {R"("input_output": "0")", R"(input_output is "0", but must be)"},
      {R"("op_debug_mode": -1)", "op_debug_mode is -1"},
      {R"("iteration": 5)", "ambiguous"},
      {R"("saved_data": "all")", R"(saved_data is "all", but must be one of ["tensor")"},
      {R"("statistic_category": ["mean"])", R"(statistic_category lists "mean")"},
      {R"("net_name": "../up")", R"(net_name is "../up")"},
      {R"("net_name": "..")", "one directory"},
      {R"("support_device": [0.5])", "support_device is [0.5]"},
      {R"("dump_mode": 1, "kernels": "Conv")", "a list of strings"},
      {R"-("dump_mode": 1, "kernels": ["name-regex(()"])-", "not a regular expression"},
      {R"("path": 1)", "path is 1"},
      {"oops", "not JSON"},
  };
  for (const auto& [entry, message] : cases)
    CHECK_THROWS_WITH(Parsed(", " + entry), ContainsSubstring(message));
}

TEST_CASE("dump configurations warn once of what has no effect") {
  const std::pair<std::string, std::string> cases[] = {
      {R"("dump_format": 1)", "'dump_format'"},
      {R"("file_format": "bin")", "npy"},
      {R"("support_device": [1, 1])", "more than once"},
      {R"("dump_mode": 1, "kernels": ["a", "", "", "a"])", "more than once"},
  };
  for (const auto& [entry, message] : cases) {
    const Parsed parsed(", " + entry);
    REQUIRE(parsed.warnings.size() == 1);
    CHECK_THAT(parsed.warnings[0], ContainsSubstring(message));
  }
}

TEST_CASE("dump configurations with the old third block need one block enabled") {
  CHECK_FALSE(Parsed("", R"(, "async_dump_settings": {"enable": false})").options.is_enabled);
  const Parsed overflow("", R"(, "async_dump_settings": {"enable": true, "op_debug_mode": 2})");
  CHECK(overflow.options.is_enabled);
  CHECK(overflow.options.trigger == DumpTrigger::overflow);
}

TEST_CASE("dump options read back from their own configuration") {
  const DumpOptions options{.path = "a b",
                            .net_name = "n",
                            .iterations = Iterations::parse("2-3"),
                            .nodes = DumpNodes::marked,
                            .marked = {"x"},
                            .interior = true,
                            .trigger = DumpTrigger::failure,
                            .sample = 7};
  const DumpOptions read = parse_dump_config(dump_config_text(options));
  CHECK(dump_config_text(read) == dump_config_text(options));
  CHECK(read.marked == options.marked);
  CHECK(read.sample == 7);
}

}  // namespace actorflow::test
