#include "grammar.hpp"

#include <nanobind/stl/map.h>

#include <numeric>

#include "bindings/bindings.hpp"

namespace constrain {
namespace {

using SharedLexicon = Shared<Lexicon>;
using SharedOutline = Shared<const Outline>;
using SharedGrammar = Shared<const Grammar>;

TokenIndex::Texts texts_of(const nb::list& tokens) {
  TokenIndex::Texts texts;
  for (const nb::handle token : tokens) {
    texts.emplace_back();
    if (token.is_none()) continue;
    const auto bytes = nb::cast<nb::bytes>(token);
    texts.back().emplace(bytes.c_str(), bytes.size());
  }
  return texts;
}

// A member is a node's number, or a list of (node, quotas) options.
Member member_of(nb::handle row) {
  Member member;
  if (nb::isinstance<nb::int_>(row)) {
    member.push_back({nb::cast<int32_t>(row), 0});
    return member;
  }
  for (const auto& [node, quotas] : nb::cast<std::vector<std::pair<int32_t, uint32_t>>>(row)) {
    member.push_back({node, quotas});
  }
  return member;
}

void read_counts(Shape& shape, const nb::tuple& row) {
  shape.minimum = nb::cast<int64_t>(row[1]);
  shape.maximum = nb::cast<int64_t>(row[2]);
  int64_t stride = 1;
  for (const auto& [minimum, maximum] :
       nb::cast<std::vector<std::pair<int64_t, int64_t>>>(row[3])) {
    shape.quotas.push_back({minimum, maximum, static_cast<uint64_t>(stride)});
    shape.counts_are_bits &= minimum == 1 && maximum == kUnbounded;
    stride = times(stride, shape.quotas.back().ceiling() + 1);
    if (stride == kUnbounded) throw LimitError("the counts of `contains` are too large to track");
  }
}

void read_object(Shape& shape, const nb::tuple& row) {
  auto names = nb::cast<std::vector<std::string>>(row[4]);
  const auto members = nb::cast<nb::list>(row[5]), required = nb::cast<nb::list>(row[6]);
  const auto count = static_cast<uint32_t>(names.size());
  shape.properties.resize(count);
  for (uint32_t index = count, next_required = count - 1; index-- > 0;) {
    Property& property = shape.properties[index];
    property.member = member_of(members[index]);
    property.required = nb::cast<bool>(required[index]);
    if (property.required) next_required = index, ++shape.required;
    property.next_required = next_required;
  }
  std::vector<uint32_t>& order = shape.property_of_rank;
  order.resize(count);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](uint32_t left, uint32_t right) { return names[left] < names[right]; });
  std::vector<std::string> sorted;
  for (uint32_t rank = 0; rank < count; ++rank) {
    shape.properties[order[rank]].rank = rank;
    sorted.push_back(std::move(names[order[rank]]));
  }
  shape.words = Words(std::move(sorted));

  for (const nb::handle key_class : row[7]) {
    const auto& rule = nb::cast<const Shared<const TextRule>&>(key_class[0]).value;
    if (rule->empty()) continue;
    shape.classes.push_back({rule, member_of(key_class[1])});
    shape.scarce_keys |= !rule->ample();
  }
}

// `automaton/lowering.py` writes the rows.
void read_shape(Shape& shape, const nb::tuple& row) {
  shape.kind = static_cast<Kind>(nb::cast<int>(row[0]));
  if (shape.is_container()) read_counts(shape, row);
  if (shape.kind == Kind::kNumber) {
    shape.number = nb::cast<const Shared<const NumberRule>&>(row[1]).value;
  } else if (shape.kind == Kind::kText) {
    shape.text = nb::cast<const Shared<const TextRule>&>(row[1]).value;
  } else if (shape.kind == Kind::kWords) {
    auto words = nb::cast<std::vector<std::string>>(row[1]);
    std::sort(words.begin(), words.end());
    shape.words = Words(std::move(words));
  } else if (shape.kind == Kind::kArray) {
    for (const nb::handle item : row[4]) shape.items.push_back(member_of(item));
    shape.unique = nb::cast<bool>(row[5]);
  } else if (shape.kind == Kind::kObject) {
    read_object(shape, row);
  }
}

// `framing/outline.py` writes the rows.
void make_outline(SharedOutline* self, const nb::list& rows) {
  auto outline = std::make_shared<Outline>();
  for (const nb::handle row : rows) {
    const auto opening = nb::cast<nb::bytes>(row[4]);
    outline->add({nb::cast<bool>(row[1]), nb::cast<int32_t>(row[2]), nb::cast<int32_t>(row[3]),
                  std::string(opening.c_str(), opening.size())},
                 nb::cast<std::map<uint8_t, int32_t>>(row[0]));
  }
  new (self) SharedOutline{std::move(outline)};
}

void make_grammar(SharedGrammar* self, const SharedLexicon& lexicon, const nb::list& shapes,
                  const nb::list& nodes, std::vector<int32_t> documents,
                  const SharedOutline* outline, std::vector<Token> markers, bool quoted,
                  bool ordered, bool whitespace, int32_t max_depth, int32_t max_indent,
                  int64_t mask_steps) {
  Tables tables;
  tables.shapes.resize(shapes.size());
  for (size_t number = 0; number < shapes.size(); ++number) {
    read_shape(tables.shapes[number], nb::cast<nb::tuple>(shapes[number]));
  }
  tables.nodes.resize(nodes.size());
  for (size_t number = 0; number < nodes.size(); ++number) {
    std::vector<int32_t>& members = tables.nodes[number].shapes;
    members = nb::cast<std::vector<int32_t>>(nodes[number]);
    std::sort(members.begin(), members.end());
  }
  tables.documents = std::move(documents), tables.markers = std::move(markers);
  if (outline) tables.outline = outline->value;
  tables.quoted = quoted, tables.ordered = ordered, tables.whitespace = whitespace;
  tables.max_depth = max_depth, tables.max_indent = max_indent, tables.mask_steps = mask_steps;
  const nb::gil_scoped_release released;
  new (self) SharedGrammar{std::make_shared<const Grammar>(std::move(tables), lexicon.value)};
}

// The document that the planner would write if the vocabulary could spell anything.
std::optional<std::string> example_of(const SharedGrammar& self) {
  const Ending ending =
      Planner(self.value->stepper(), kUnbounded, true).search(self.value->start());
  if (ending.status != Ending::Status::kFound) return std::nullopt;
  std::string text = ending.text;
  const auto is_marker = [](uint8_t byte) { return byte >= kFirstMarker; };
  text.erase(std::remove_if(text.begin(), text.end(), is_marker), text.end());
  return text;
}

}  // namespace

void bind_grammar(nb::module_& module) {
  nb::class_<SharedLexicon>(module, "TokenIndex")
      .def(
          "__init__",
          [](SharedLexicon* self, const nb::list& tokens, std::optional<nb::list> first_tokens,
             std::vector<Token> eos, size_t cache_bytes) {
            const TokenIndex::Texts texts = texts_of(tokens);
            std::optional<TokenIndex::Texts> first_texts;
            if (first_tokens) first_texts = texts_of(*first_tokens);
            const nb::gil_scoped_release released;
            new (self)
                SharedLexicon{std::make_shared<Lexicon>(texts, first_texts, eos, cache_bytes)};
          },
          "tokens"_a, "first_tokens"_a.none(), "eos"_a, "cache_bytes"_a)
      .def("lacks", [](const SharedLexicon& self,
                       uint32_t character) { return self.value->index.lacks(character); })
      .def_prop_ro("cached_bytes",
                   [](const SharedLexicon& self) { return self.value->budget.used(); });

  module.attr("MARKER_BYTES") = nb::bytes(kMarkerBytes.data(), kMarkerBytes.size());
  nb::class_<SharedOutline>(module, "Outline").def("__init__", &make_outline, "rows"_a);

  nb::class_<SharedGrammar>(module, "Automaton")
      .def("__init__", &make_grammar, "index"_a, "shapes"_a, "nodes"_a, nb::kw_only(),
           "documents"_a, "outline"_a.none(), "markers"_a, "quoted"_a, "ordered"_a, "whitespace"_a,
           "max_depth"_a, "max_indent"_a, "mask_steps"_a)
      .def("has_value",
           [](const SharedGrammar& self, size_t node) {
             return self.value->tables().nodes.at(node).height != kNeverFits;
           })
      .def("shape_has_value",
           [](const SharedGrammar& self, size_t shape) {
             return self.value->tables().shapes.at(shape).height != kNeverFits;
           })
      .def("example", &example_of, WithoutGil())
      .def(
          "precompute", [](const SharedGrammar& self) { return self.value->precompute(); },
          WithoutGil())
      .def_prop_ro("too_deep",
                   [](const SharedGrammar& self) { return self.value->tables().too_deep; })
      .def_prop_ro("abandoned",
                   [](const SharedGrammar& self) { return self.value->tables().abandoned; })
      .def_prop_ro("needs_plan", [](const SharedGrammar& self) { return self.value->needs_plan(); })
      .def_prop_ro("masks_computed",
                   [](const SharedGrammar& self) { return self.value->masks_computed(); });
}

}  // namespace constrain
