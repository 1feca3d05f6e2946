#include "bindings/bindings.hpp"
#include "regular/determinizer.hpp"
#include "scalars/number_rule.hpp"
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

SharedDfa of_pattern(const std::vector<NodeRow>& nodes, const std::vector<SetRow>& sets,
                     bool first_match, int64_t max_states) {
  using regular::Expression, regular::Matches;
  regular::Expressions expressions;
  std::vector<int32_t> numbers;
  for (const auto& [kind, parts, minimum, maximum] : nodes) {
    Expression expression{static_cast<Expression::Kind>(kind), {}, 0, minimum, maximum};
    if (expression.kind > Expression::Kind::kNotBehind) throw nb::value_error("not of a pattern");
    for (const uint32_t part : parts) expression.parts.push_back(numbers.at(part));
    if (expression.kind != Expression::Kind::kCharacter) {
      numbers.push_back(expressions.add(std::move(expression)));
      continue;
    }
    CharacterSet set;
    for (const auto& [first, last] : sets.at(minimum)) set.push_back({first, last});
    numbers.push_back(expressions.add_character(set));
  }
  const Matches matches = first_match ? Matches::kFirst : Matches::kAll;
  return share(determinize(expressions, numbers.at(numbers.size() - 1), matches, "the pattern is",
                           max_states));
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
