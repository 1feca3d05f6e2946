#include "bindings/bindings.hpp"
#include "context_free/recognizer.hpp"
#include "regular/determinizer.hpp"

namespace constrain {
namespace {

using context_free::Blueprint;
using context_free::ContextFreeMachine;
using context_free::Recognizer;
using context_free::Terminal;
using Kind = context_free::Expression::Kind;
using Numbers = std::vector<int32_t>;

struct SharedContextFreeMachine : Shared<const Machine> {};

int32_t add_terminal(Blueprint& blueprint, Terminal terminal, Numbers ignored) {
  for (const int32_t number : ignored) blueprint.terminals.at(number);
  terminal.ignored = std::move(ignored);
  blueprint.terminals.push_back(std::move(terminal));
  return static_cast<int32_t>(blueprint.terminals.size()) - 1;
}

void bind_expressions(nb::class_<Blueprint>& blueprint) {
  const auto of_parts = [](Kind kind) {
    return [kind](Blueprint& self, Numbers parts) {
      return self.expressions.add({kind, std::move(parts)});
    };
  };
  blueprint.def("sequence", of_parts(Kind::kSequence))
      .def("choice", of_parts(Kind::kChoice))
      .def("stretch", of_parts(Kind::kStretch))
      .def(
          "repeat",
          [](Blueprint& self, int32_t part, int64_t minimum, std::optional<int64_t> maximum) {
            return self.expressions.add({Kind::kRepeat, {part}, 0, minimum, maximum.value_or(-1)});
          },
          "part"_a, "minimum"_a, "maximum"_a.none())
      .def("text",
           [](Blueprint& self, const std::string& text) { return self.expressions.add_text(text); })
      .def("character",
           [](Blueprint& self, const std::vector<std::pair<uint32_t, uint32_t>>& ranges) {
             CharacterSet set;
             for (const auto& [first, last] : ranges) set.push_back({first, last});
             return self.expressions.add_character(set);
           })
      .def("automaton",
           [](Blueprint& self, const Shared<const Dfa>& dfa) {
             return self.expressions.add_automaton(dfa.value);
           })
      .def("name", [](Blueprint& self) { return self.expressions.add_name(); })
      .def("define",
           [](Blueprint& self, int32_t name, int32_t body) {
             self.expressions.all.at(body);
             self.expressions.all.at(name).parts = {body};
           })
      .def("terminal",
           [](Blueprint& self, int32_t number) {
             self.terminals.at(number);
             return self.expressions.add({Kind::kTerminal, {}, number});
           })
      .def("rule",
           [](Blueprint& self, int32_t number) {
             self.rules.at(number);
             return self.expressions.add({Kind::kRule, {}, number});
           })
      .def(
          "determinize",
          [](const Blueprint& self, int32_t body, bool shortest, int64_t max_states) {
            const auto matches = shortest ? regular::Matches::kShortest : regular::Matches::kAll;
            return Shared<const Dfa>{std::make_shared<const Dfa>(
                determinize(self.expressions, body, matches, "the terminal is", max_states))};
          },
          WithoutGil());
}

void bind_definitions(nb::class_<Blueprint>& blueprint) {
  blueprint
      .def(
          "add_terminal",
          [](Blueprint& self, int32_t body, bool greedy, bool lazy, bool ignored, bool tight,
             Numbers after) {
            Terminal terminal;
            terminal.body = body, terminal.is_greedy = greedy, terminal.is_lazy = lazy;
            terminal.is_ignored = ignored, terminal.is_tight = tight;
            return add_terminal(self, std::move(terminal), std::move(after));
          },
          "body"_a, nb::kw_only(), "greedy"_a = false, "lazy"_a = false, "ignored"_a = false,
          "tight"_a = false, "after"_a = Numbers())
      .def("add_document",
           [](Blueprint& self, const Shared<const Grammar>& document, Numbers after) {
             Terminal terminal;
             terminal.document = document.value;
             return add_terminal(self, std::move(terminal), std::move(after));
           })
      .def("add_tokens",
           [](Blueprint& self, const Shared<Lexicon>& lexicon, const std::vector<Token>& tokens,
              Numbers after) {
             Bits bits(lexicon.value->index.mask_words());
             for (const Token token : tokens) {
               if (token >= lexicon.value->index.size()) throw std::out_of_range("no such token");
               set_bit(bits.data(), token);
             }
             Terminal terminal;
             terminal.tokens = std::make_shared<const Bits>(std::move(bits));
             return add_terminal(self, std::move(terminal), std::move(after));
           })
      .def("add_rule",
           [](Blueprint& self) {
             self.rules.push_back(kNothing);
             return self.rules.size() - 1;
           })
      .def("define_rule",
           [](Blueprint& self, size_t rule, int32_t body) { self.rules.at(rule) = body; });
}

void make_machine(SharedContextFreeMachine* self, const Shared<Lexicon>& lexicon,
                  Blueprint& blueprint, bool may_begin_ignored, bool is_quoted,
                  std::vector<Markers::Entry> markers, std::vector<Markers::Entry> final_markers,
                  int64_t most_nodes, int64_t most_threads, int64_t mask_steps) {
  blueprint.may_begin_ignored = may_begin_ignored, blueprint.is_quoted = is_quoted;
  blueprint.markers = Markers(std::move(markers)),
  blueprint.final_markers = Markers(std::move(final_markers));
  blueprint.most_nodes = most_nodes, blueprint.most_threads = most_threads,
  blueprint.mask_steps = mask_steps;
  const nb::gil_scoped_release released;
  new (self) SharedContextFreeMachine{
      {std::make_shared<const ContextFreeMachine>(blueprint, lexicon.value)}};
  blueprint = {};
}

}  // namespace

void bind_context_free(nb::module_& module) {
  nb::class_<Blueprint> blueprint(module, "Blueprint");
  blueprint.def(nb::init<>());
  bind_expressions(blueprint);
  bind_definitions(blueprint);

  nb::class_<SharedContextFreeMachine, Shared<const Machine>>(module, "ContextFreeMachine")
      .def("__init__", &make_machine, "lexicon"_a, "blueprint"_a, nb::kw_only(),
           "may_begin_ignored"_a, "is_quoted"_a, "markers"_a, "final_markers"_a, "most_nodes"_a,
           "most_threads"_a, "mask_steps"_a)
      .def(
          "example", [](const SharedContextFreeMachine& self) { return self.value->example(); },
          WithoutGil())
      .def(
          "diagnose",
          [](const SharedContextFreeMachine& self) {
            const auto found = static_cast<const ContextFreeMachine&>(*self.value).diagnose();
            return std::tuple(found.swallowed, found.is_too_ambiguous, found.gave_up);
          },
          WithoutGil());

  nb::class_<Recognizer>(module, "Recognizer")
      .def(
          "__init__",
          [](Recognizer* self, const SharedContextFreeMachine& machine,
             std::optional<int32_t> prefix) {
            new (self) Recognizer(std::static_pointer_cast<const ContextFreeMachine>(machine.value),
                                  prefix);
          },
          "machine"_a, "prefix"_a.none())
      .def("expected_tokens", &Recognizer::expected_tokens, WithoutGil())
      .def("note_token", &Recognizer::note_token, WithoutGil())
      .def(
          "read", [](Recognizer& self, uint32_t character) { return self.read(character); },
          WithoutGil())
      .def("is_complete", &Recognizer::is_complete, WithoutGil())
      .def_prop_ro("bytes", &Recognizer::bytes);
}

}  // namespace constrain
