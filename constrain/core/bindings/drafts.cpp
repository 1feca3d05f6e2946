#include <chrono>

#include "bindings/bindings.hpp"
#include "drafts/drafter.hpp"

namespace constrain {
namespace {

// Takes the tokens that it has not yet seen. The output begins at `start`.
void catch_up(Drafter& self, nb::handle tokens, size_t start) {
  for (size_t index = start + self.count(), size = nb::len(tokens); index < size; ++index)
    self.accept(nb::cast<Token>(tokens[index]));
}

// For each row, its tokens, their chances, and the seconds that it took.
nb::list draft_all(const nb::sequence& drafters, const nb::sequence& matchers,
                   const std::vector<int64_t>& most, float least_chance) {
  struct Row {
    Drafter* drafter = nullptr;
    std::optional<Matcher> matcher;  // A copy, since the GIL is let go of.
    Draft draft;
    double seconds = 0;
  };
  if (nb::len(drafters) != most.size() || nb::len(matchers) != most.size())
    throw nb::value_error("each row needs a drafter, a matcher and a length");
  std::vector<Row> rows(most.size());
  for (size_t index = 0; index < rows.size(); ++index) {
    const nb::object drafter = drafters[index], matcher = matchers[index];
    if (drafter.is_none() || matcher.is_none() || most[index] <= 0) continue;
    rows[index].drafter = nb::cast<Drafter*>(drafter);
    rows[index].matcher = nb::cast<const Matcher&>(matcher);
    if (&rows[index].matcher->grammar().index() != &rows[index].drafter->grammar().index())
      throw nb::value_error("a drafter and its matcher must be of one vocabulary");
  }
  {
    const nb::gil_scoped_release released;
    auto began = std::chrono::steady_clock::now();
    for (size_t index = 0; index < rows.size(); ++index) {
      Row& row = rows[index];
      if (!row.drafter) continue;
      row.draft = row.drafter->draft(*row.matcher, most[index], least_chance);
      const auto now = std::chrono::steady_clock::now();
      row.seconds = std::chrono::duration<double>(now - std::exchange(began, now)).count();
    }
  }
  nb::list all;
  for (const Row& row : rows) {
    nb::list tokens, chances;
    for (const Token token : row.draft.tokens) tokens.append(token);
    for (const float chance : row.draft.chances) chances.append(chance);
    all.append(nb::make_tuple(tokens, chances, row.seconds));
  }
  return all;
}

}  // namespace

void bind_drafts(nb::module_& module) {
  using Guide = Shared<const DraftGuide>;
  using KeyLists = std::vector<std::pair<std::string, DeclaredKeys::Keys>>;
  nb::class_<Guide>(module, "DraftGuide")
      .def("__init__",
           [](Guide* self, const Shared<const Grammar>& grammar, KeyLists keys,
              std::vector<Markers::Entry> markers, bool parts_indents, bool is_document) {
             new (self) Guide{std::make_shared<const DraftGuide>(DraftGuide{
                 grammar.value, std::make_shared<const DeclaredKeys>(std::move(keys)),
                 Cutter{grammar.value->index().trie(), Markers(std::move(markers)), parts_indents},
                 is_document})};
           });
  nb::class_<Shared<Habits>>(module, "Habits").def("__init__", [](Shared<Habits>* self) {
    new (self) Shared<Habits>{std::make_shared<Habits>()};
  });
  nb::class_<Drafter>(module, "Drafter")
      .def(
          "__init__",
          [](Drafter* self, const Guide& guide, const nb::bytes& prompt,
             const Shared<Habits>* habits) {
            new (self) Drafter(guide.value, {prompt.c_str(), prompt.size()},
                               habits ? habits->value : nullptr);
          },
          "guide"_a, "prompt"_a, "habits"_a.none())
      .def("catch_up", &catch_up, "tokens"_a, "start"_a = 0);
  module.def("draft_all", &draft_all);
}

}  // namespace constrain
