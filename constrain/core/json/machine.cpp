#include "json/machine.hpp"

#include "json/identity.hpp"
#include "json/mask_builder.hpp"

namespace constrain {
namespace {

Tables surveyed(Tables tables, Lexicon& lexicon) {
  const Survey& survey = lexicon.survey<Survey>();
  tables.survey = std::make_shared<Survey>(tables.counts_bytes ? survey.in_bytes() : survey);
  const Speller speller(lexicon.index, tables.quoted, false);
  // Escapes can write any character.
  const auto is_writable = [&](const Shape& shape) {
    return tables.quoted || (speller.can_write(shape.words) &&
                             (!shape.text || speller.can_write(shape.text->dfa().alphabet())));
  };
  tables.is_spellable = survey.complete && has_only(tables.shapes, is_writable);
  return tables;
}

// No state reads its text in more ways than these at once.
int64_t most_readings(const Tables& tables) {
  int64_t readings = 2;  // A declared key and an undeclared one.
  for (const Node& node : tables.nodes) {
    uint32_t seen = 0;
    for (const int32_t number : node.cheapest_first) {
      const Kind kind = tables.shapes[number].kind;
      const uint32_t bit = 1 << static_cast<int>(kind == Kind::kWords ? Kind::kText : kind);
      readings += 2 * ((seen & bit) != 0);
      seen |= bit;
    }
  }
  for (const Shape& shape : tables.shapes)
    readings += std::max<int64_t>(shape.classes.size(), 1) - 1;
  return readings;
}

}  // namespace

JsonMachine::JsonMachine(Tables tables, std::shared_ptr<Lexicon> lexicon)
    : lexicon_(std::move(lexicon)),
      tables_(surveyed(std::move(tables), *lexicon_)),
      stepper_(tables_, lexicon_->index) {
  settle();
  start_ = std::make_shared<const State>(stepper_.start());
  is_spellable_ = tables_.is_spellable, takes_special_tokens_ = false;
  full_reserve_ = tables_.nodes[tables_.root].reserve;
  may_search_ = tables_.plans || !is_spellable_;
  may_run_out_ = may_search_ ||
                 times(most_readings(tables_), lexicon_->index.trie().size()) > tables_.mask_steps;
}

std::optional<std::string> JsonMachine::example() const {
  Piece piece = Piece::written_out(kLongestEnding);
  Closer(stepper_).add_value(piece, tables_.root, tables_.max_depth);
  if (piece.has_failed()) return std::nullopt;
  return piece.head;
}

StatePointer JsonMachine::read(const MachineState& state, std::string_view& bytes,
                               bool stops_if_complete) const {
  auto next = std::make_shared<State>(own(state));
  while (!bytes.empty()) {
    if (!stepper_.step(*next, bytes.front())) return nullptr;
    bytes.remove_prefix(1);
    if (stops_if_complete && stepper_.is_complete(*next)) break;
  }
  next->own_bytes = next->text.size();
  return next;
}

StatePointer JsonMachine::after_tokens(const MachineState& state, const Token* begin,
                                       const Token* end, bool first) const {
  auto next = std::make_shared<State>(own(state));
  for (const Token* token = begin; token != end; ++token) {
    const auto& text = stepper_.index.text(*token, first && token == begin);
    if (!text || !stepper_.step(*next, *text)) return nullptr;
  }
  next->own_bytes = next->text.size();
  return next;
}

Prospects JsonMachine::prospects(const MachineState& machine_state) const {
  const State& state = own(machine_state);
  ByteSet needed;
  if (state.phase == Phase::kString && tables_.quoted) needed.add('"');
  if (state.in_key || state.phase == Phase::kKey || state.phase == Phase::kColon) needed.add(':');
  if (state.frame->parent) needed.add(state.frame->is_object ? '}' : ']');
  return {stepper_.candidates(state), needed};
}

bool JsonMachine::takes_eos(const MachineState& state, std::optional<Token>) const {
  return stepper_.is_complete(own(state));
}

bool JsonMachine::describe(const MachineState& machine_state, Detail detail, Key& key,
                           Cost* base) const {
  const State& state = own(machine_state);
  int64_t missing = 0;
  for (const Scanner& scanner : state.scanners) {
    if (base && scanner.rule)
      missing = std::max(missing, missing_length_tokens(stepper_, state, scanner));
  }
  if (base) *base = state.frame->closing + Cost{missing};
  return describe_state(stepper_, state, detail, key);
}

// Without a limit, an ending may be too long to count.
bool JsonMachine::fits(const MachineState& machine_state, Budget budget) const {
  if (budget.is_limited()) return Machine::fits(machine_state, budget);
  const State& state = own(machine_state);
  return is_plain(stepper_, state) || Endings(stepper_).judge(state, budget);
}

Cost JsonMachine::cost(const MachineState& machine_state, Budget budget) const {
  const State& state = own(machine_state);
  if (const std::optional<Cost> bound = bound_within(stepper_, state, budget)) return *bound;
  return Endings(stepper_).judge(state, budget).value_or(Cost{kUnbounded});
}

std::optional<std::vector<Token>> JsonMachine::ending(const MachineState& state, bool first,
                                                      std::optional<int64_t>) const {
  return Endings(stepper_).tokens(own(state), first);
}

MaskFacts JsonMachine::fill(const MachineState& state, Budget budget, bool first,
                            MaskWriter& writer) const {
  const int64_t most_steps = may_run_out_ ? tables_.mask_steps : kUnbounded;
  return MaskBuilder(tables_, *lexicon_, budget, most_steps, writer).build(own(state), first);
}

}  // namespace constrain
