// The builders through which Python fills the tables of a JSON machine.
#include "bindings/json.hpp"

#include <nanobind/stl/variant.h>

#include <numeric>

namespace constrain {
namespace {

using SharedText = Shared<const TextRule>;
using Counts = std::vector<std::pair<int64_t, int64_t>>;
// A node, or options: pairs of a node and the quotas that it counts towards.
using GivenMember = std::variant<int32_t, std::vector<std::pair<int32_t, uint32_t>>>;

// The tables stay in one place, since nanobind would otherwise ask how to copy them.
using SharedTables = Shared<Tables>;

Shape& add_shape(SharedTables& self, Kind kind) {
  Shape& shape = self.value->shapes.emplace_back();
  shape.kind = kind;
  return shape;
}

Member member_of(const GivenMember& given) {
  Member member;
  if (const int32_t* node = std::get_if<int32_t>(&given)) {
    member.push_back({*node, 0});
  } else {
    for (const auto& [node, quotas] : std::get<1>(given)) member.push_back({node, quotas});
  }
  return member;
}

Shape& add_container(SharedTables& self, Kind kind, int64_t minimum, int64_t maximum,
                     const Counts& quotas) {
  Shape& shape = add_shape(self, kind);
  shape.minimum = minimum, shape.maximum = maximum;
  int64_t stride = 1;
  for (const auto& [least, most] : quotas) {
    shape.quotas.push_back({least, most, static_cast<uint64_t>(stride)});
    shape.counts_are_bits &= least == 1 && most == kUnbounded;
    stride = times(stride, shape.quotas.back().ceiling() + 1);
    if (stride == kUnbounded) throw LimitError("the counts of `contains` are too large to track");
  }
  return shape;
}

void add_keyword(SharedTables& self, const std::string& keyword) {
  const auto found = std::find(std::begin(kKeywords), std::end(kKeywords), keyword);
  if (found == std::end(kKeywords))
    throw std::invalid_argument("not a keyword of JSON: " + keyword);
  add_shape(self, static_cast<Kind>(found - std::begin(kKeywords)));
}

void add_words(SharedTables& self, std::vector<std::string> words) {
  std::sort(words.begin(), words.end());
  add_shape(self, Kind::kWords).words = Words(std::move(words));
}

void add_array(SharedTables& self, int64_t minimum, int64_t maximum,
               const std::vector<GivenMember>& items, const Counts& quotas, bool unique) {
  Shape& shape = add_container(self, Kind::kArray, minimum, maximum, quotas);
  for (const GivenMember& item : items) shape.items.push_back(member_of(item));
  shape.unique = unique;
}

void add_object(SharedTables& self, int64_t minimum, int64_t maximum,
                std::vector<std::string> names, const std::vector<GivenMember>& members,
                const std::vector<bool>& required,
                const std::vector<std::pair<SharedText, GivenMember>>& classes,
                const Counts& quotas) {
  Shape& shape = add_container(self, Kind::kObject, minimum, maximum, quotas);
  const auto count = static_cast<uint32_t>(names.size());
  shape.properties.resize(count);
  for (uint32_t index = count, next_required = count - 1; index-- > 0;) {
    Property& property = shape.properties[index];
    property.member = member_of(members.at(index));
    property.required = required.at(index);
    if (property.required) next_required = index, ++shape.required;
    property.next_required = next_required, property.required_from = shape.required;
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

  for (const auto& [rule, member] : classes) {
    if (rule.value->empty()) continue;
    shape.classes.push_back({rule.value, member_of(member)});
    shape.keys_can_run_out |= !rule.value->endless();
  }
}

void add_node(SharedTables& self, std::vector<int32_t> shapes) {
  std::sort(shapes.begin(), shapes.end());
  self.value->nodes.emplace_back().shapes = std::move(shapes);
}

void make_machine(SharedJsonMachine* self, const Shared<Lexicon>& lexicon, SharedTables& built,
                  int32_t root, Quoting quoted, bool counts_bytes, KeyOrder key_order,
                  bool whitespace, int32_t max_depth, int32_t max_indent, int64_t mask_steps) {
  Tables tables = std::exchange(*built.value, {});
  tables.root = root, tables.quoted = quoted, tables.counts_bytes = counts_bytes;
  tables.key_order = key_order, tables.whitespace = whitespace;
  tables.max_depth = max_depth, tables.max_indent = max_indent, tables.mask_steps = mask_steps;
  const nb::gil_scoped_release released;
  new (self)
      SharedJsonMachine{{std::make_shared<const JsonMachine>(std::move(tables), lexicon.value)}};
}

}  // namespace

void bind_json(nb::module_& module) {
  nb::class_<SharedTables>(module, "Tables")
      .def("__init__",
           [](SharedTables* self) { new (self) SharedTables{std::make_shared<Tables>()}; })
      .def("add_keyword", &add_keyword)
      .def("add_number",
           [](SharedTables& self, const Shared<const NumberRule>& rule) {
             add_shape(self, Kind::kNumber).number = rule.value;
           })
      .def("add_text",
           [](SharedTables& self, const SharedText& rule) {
             add_shape(self, Kind::kText).text = rule.value;
           })
      .def("copy",
           [](const SharedTables& self) {
             return SharedTables{std::make_shared<Tables>(*self.value)};
           })
      .def("replace_text",
           [](SharedTables& self, size_t shape, const SharedText& rule) {
             self.value->shapes.at(shape).text = rule.value;
           })
      .def("add_words", &add_words)
      .def("add_array", &add_array, "minimum"_a, "maximum"_a, "items"_a, "quotas"_a, "unique"_a)
      .def("add_object", &add_object, "minimum"_a, "maximum"_a, "names"_a, "members"_a,
           "required"_a, "classes"_a, "quotas"_a)
      .def("add_node", &add_node);

  nb::enum_<Quoting>(module, "Quoting")
      .value("BARE", kBare)
      .value("ESCAPED", kEscaped)
      .value("PLAIN", kPlain);

  nb::enum_<KeyOrder>(module, "KeyOrder")
      .value("SCHEMA", KeyOrder::kSchema)
      .value("REQUIRED", KeyOrder::kRequired)
      .value("ANY", KeyOrder::kAny);

  nb::class_<SharedJsonMachine, Shared<const Machine>>(module, "JsonMachine")
      .def("__init__", &make_machine, "lexicon"_a, "tables"_a, nb::kw_only(), "root"_a, "quoted"_a,
           "counts_bytes"_a, "key_order"_a, "whitespace"_a, "max_depth"_a, "max_indent"_a,
           "mask_steps"_a)
      .def("has_value",
           [](const SharedJsonMachine& self, size_t node) {
             return self.tables().nodes.at(node).height != kNeverFits;
           })
      .def("has_hard_quotas",
           [](const SharedJsonMachine& self, size_t number) {
             const Shape& shape = self.tables().shapes.at(number);
             return shape.height != kNeverFits && shape.has_hard_quotas();
           })
      .def("shape_has_value",
           [](const SharedJsonMachine& self, size_t shape) {
             return self.tables().shapes.at(shape).height != kNeverFits;
           })
      .def_prop_ro("too_deep", [](const SharedJsonMachine& self) { return self.tables().too_deep; })
      .def_prop_ro("abandoned",
                   [](const SharedJsonMachine& self) { return self.tables().abandoned; });
}

}  // namespace constrain
