#include "bindings/bindings.hpp"
#include "scalars/number_rule.hpp"
#include "scalars/pattern.hpp"
#include "scalars/text_rule.hpp"

namespace constrain {
namespace {

using SharedDfa = Shared<const Dfa>;
using NodeRow = std::tuple<int, std::vector<uint32_t>, int64_t, int64_t>;
using SetRow = std::vector<std::pair<uint32_t, uint32_t>>;
using DecimalRow = std::pair<std::string, int>;
using IntervalRows = std::vector<std::pair<DecimalRow, DecimalRow>>;
using RangesRow = std::tuple<IntervalRows, IntervalRows, bool>;
using ModulusRow = std::pair<uint64_t, int>;

// Apart from `Dfa`, whose set operations it does not have.
struct SharedSubstrings : SharedDfa {};

SharedDfa share(Dfa dfa) { return {std::make_shared<const Dfa>(std::move(dfa))}; }

SharedDfa of_pattern(const std::vector<NodeRow>& node_rows, const std::vector<SetRow>& set_rows,
                     int64_t max_states) {
  std::vector<PatternNode> nodes;
  for (const auto& [kind, parts, minimum, maximum] : node_rows) {
    nodes.push_back({static_cast<PatternNode::Kind>(kind), parts, minimum, maximum});
  }
  std::vector<CharacterSet> sets;
  for (const SetRow& row : set_rows) {
    CharacterSet& set = sets.emplace_back();
    for (const auto& [first, last] : row) set.push_back({first, last});
  }
  return share(compile_pattern(nodes, sets, max_states));
}

NumberRanges ranges_of(const RangesRow& row) {
  const auto intervals = [](const IntervalRows& rows) {
    std::vector<Interval> result;
    for (const auto& [low, high] : rows) {
      result.push_back({{low.first, low.second}, {high.first, high.second}});
    }
    return result;
  };
  return {intervals(std::get<0>(row)), intervals(std::get<1>(row)), std::get<2>(row)};
}

}  // namespace

void bind_scalars(nb::module_& module) {
  nb::class_<SharedDfa>(module, "Dfa")
      .def_static("of_pattern", &of_pattern, WithoutGil())
      .def_static(
          "of_strings",
          [](const std::vector<std::string>& strings, int64_t max_states) {
            return share(Dfa::of_strings(strings, max_states));
          },
          WithoutGil())
      .def(
          "intersection",
          [](const SharedDfa& self, const SharedDfa& other, int64_t max_states) {
            return share(self.value->intersection(*other.value, max_states));
          },
          WithoutGil())
      .def(
          "complement", [](const SharedDfa& self) { return share(self.value->complement()); },
          WithoutGil())
      .def("after",
           [](const SharedDfa& self, int32_t state, uint32_t character) {
             const bool exists =
                 state >= 0 && state < self.value->size() && character <= kLastCharacter;
             return exists ? self.value->after(state, character) : kDead;
           })
      .def("accepts",
           [](const SharedDfa& self, int32_t state) {
             return state >= 0 && state < self.value->size() && self.value->accepts(state);
           })
      .def("matches",
           [](const SharedDfa& self, const std::string& text) { return self.value->matches(text); })
      .def_prop_ro("steps", [](const SharedDfa& self) { return self.value->steps(); })
      .def_prop_ro("size", [](const SharedDfa& self) { return self.value->size(); });

  using SharedText = Shared<const TextRule>;
  nb::class_<SharedText>(module, "TextRule")
      .def(
          "__init__",
          [](SharedText* self, const SharedDfa& dfa, int64_t minimum, int64_t maximum,
             int64_t max_states) {
            new (self)
                SharedText{std::make_shared<TextRule>(dfa.value, minimum, maximum, max_states)};
          },
          WithoutGil())
      .def_prop_ro("steps", [](const SharedText& self) { return self.value->steps(); })
      .def_prop_ro("empty", [](const SharedText& self) { return self.value->empty(); })
      .def_prop_ro("size", [](const SharedText& self) { return self.value->dfa().size(); });

  nb::class_<SharedSubstrings>(module, "Substrings")
      .def("__init__",
           [](SharedSubstrings* self, const nb::bytes& text, const SharedDfa& within) {
             const std::string_view bytes(text.c_str(), text.size());
             const nb::gil_scoped_release released;
             new (self) SharedSubstrings{share(Dfa::of_substrings(bytes, *within.value))};
           })
      .def("rule", [](const SharedSubstrings& self, int64_t minimum, int64_t maximum) {
        return SharedText{std::make_shared<TextRule>(self.value, minimum, maximum, kUnbounded)};
      });

  using SharedNumber = Shared<const NumberRule>;
  nb::class_<SharedNumber>(module, "NumberRule")
      .def(
          "__init__",
          [](SharedNumber* self, const RangesRow& whole, const RangesRow& real, bool exponents,
             int whole_digits, std::optional<ModulusRow> multiple_row,
             const std::vector<ModulusRow>& non_multiple_rows) {
            std::optional<Modulus> multiple;
            if (multiple_row) multiple = {multiple_row->first, multiple_row->second};
            std::vector<Modulus> non_multiples;
            for (const auto& [factor, power] : non_multiple_rows) {
              non_multiples.push_back({factor, power});
            }
            new (self) SharedNumber{std::make_shared<NumberRule>(ranges_of(whole), ranges_of(real),
                                                                 exponents, whole_digits, multiple,
                                                                 non_multiples)};
          },
          "whole"_a, "real"_a, "exponents"_a, "whole_digits"_a, "multiple"_a.none(),
          "non_multiples"_a, WithoutGil())
      .def_prop_ro("steps", [](const SharedNumber& self) { return self.value->steps(); })
      .def_prop_ro("empty", [](const SharedNumber& self) { return self.value->empty(); });
}

}  // namespace constrain
