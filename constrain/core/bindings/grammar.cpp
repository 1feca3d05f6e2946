#include "matching/grammar.hpp"

#include "bindings/bindings.hpp"
#include "context_free/character_trie.hpp"
#include "json/survey.hpp"
#include "tokens/splitter.hpp"

namespace constrain {
namespace {

using SharedLexicon = Shared<Lexicon>;
using SharedMachine = Shared<const Machine>;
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

void make_lexicon(SharedLexicon* self, const nb::list& tokens, std::optional<nb::list> first_tokens,
                  std::vector<Token> eos, size_t cache_bytes) {
  const TokenIndex::Texts texts = texts_of(tokens);
  std::optional<TokenIndex::Texts> first_texts;
  if (first_tokens) first_texts = texts_of(*first_tokens);
  const nb::gil_scoped_release released;
  auto lexicon = std::make_shared<Lexicon>(texts, first_texts, eos, cache_bytes);
  // So that the first schema or grammar does not wait for them.
  lexicon->survey<Survey>(), lexicon->survey<context_free::CharacterTries>();
  new (self) SharedLexicon{std::move(lexicon)};
}

std::optional<size_t> tokens_needed(const SharedGrammar& self) {
  const Plan& plan = self.value->cheapest_output();
  return plan ? std::optional(plan->size()) : std::nullopt;
}

}  // namespace

void bind_grammar(nb::module_& module) {
  nb::class_<SharedLexicon>(module, "Lexicon")
      .def("__init__", &make_lexicon, "tokens"_a, "first_tokens"_a.none(), "eos"_a, "cache_bytes"_a)
      .def("lacks", [](const SharedLexicon& self,
                       uint32_t character) { return self.value->index.lacks(character); })
      .def("count_tokens",
           [](const SharedLexicon& self, const std::string& text) {
             return Splitter(self.value->index).count(text);
           })
      .def("has_single", [](const SharedLexicon& self,
                            uint8_t byte) { return self.value->index.has_single(byte); })
      .def_prop_ro("cached_bytes",
                   [](const SharedLexicon& self) { return self.value->budget.used(); });

  nb::class_<SharedMachine>(module, "Machine");

  nb::class_<SharedGrammar>(module, "Grammar")
      .def("__init__",
           [](SharedGrammar* self, const SharedMachine& machine, const SharedLexicon& lexicon) {
             new (self)
                 SharedGrammar{std::make_shared<const Grammar>(machine.value, lexicon.value)};
           })
      .def("tokens_needed",
           [](const SharedGrammar& self) {
             if (self.value->knows_cheapest_output()) return tokens_needed(self);
             const nb::gil_scoped_release released;
             return tokens_needed(self);
           })
      .def(
          "example", [](const SharedGrammar& self) { return self.value->machine().example(); },
          WithoutGil())
      .def(
          "takes",
          [](const SharedGrammar& self, const std::string& text) {
            const Machine& machine = self.value->machine();
            const StatePointer state = machine.after(*self.value->start(), text);
            return state && machine.is_complete(*state);
          },
          WithoutGil())
      .def(
          "may_begin_with",
          [](const SharedGrammar& self, const std::string& text) {
            return self.value->machine().after(*self.value->start(), text) != nullptr;
          },
          WithoutGil())
      .def(
          "precompute", [](const SharedGrammar& self) { return self.value->precompute(); },
          WithoutGil())
      .def_prop_ro("needs_plan", [](const SharedGrammar& self) { return self.value->needs_plan(); })
      .def_prop_ro("masks_computed",
                   [](const SharedGrammar& self) { return self.value->masks_computed(); });
}

}  // namespace constrain
