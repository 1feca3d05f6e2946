#include "json/machine.hpp"

#include "json/identity.hpp"
#include "json/mask_builder.hpp"
#include "json/settle.hpp"

namespace constrain {
namespace {

const State& own(const MachineState& state) { return static_cast<const State&>(state); }

Tables surveyed(Tables tables, Lexicon& lexicon) {
  tables.survey = &lexicon.survey<Survey>();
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
  settle(tables_, lexicon_->index);
  may_run_out_ = may_search() ||
                 times(most_readings(tables_), lexicon_->index.trie().size()) > tables_.mask_steps;
}

std::optional<std::string> JsonMachine::example() const {
  State state = stepper_.start();
  Piece piece = Piece::written_out(kLongestEnding);
  Closer closer(stepper_);
  if (state.in_scalar()) {
    closer.add_value(piece, tables_.documents[0], 0);
  } else {
    piece = closer.written_out(state, state, kLongestEnding);
  }
  if (piece.has_failed()) return std::nullopt;
  piece.head.erase(std::remove(piece.head.begin(), piece.head.end(), kMarkerPlace),
                   piece.head.end());
  return piece.head;
}

StatePointer JsonMachine::start() const { return std::make_shared<const State>(stepper_.start()); }

StatePointer JsonMachine::after(const MachineState& state, std::string_view bytes) const {
  auto next = std::make_shared<State>(own(state));
  return stepper_.step(*next, bytes) ? next : nullptr;
}

StatePointer JsonMachine::after_tokens(const MachineState& state, const Token* begin,
                                       const Token* end, bool first) const {
  auto next = std::make_shared<State>(own(state));
  const std::vector<Token>& markers = tables_.markers;
  for (const Token* token = begin; token != end; ++token) {
    const auto& text = stepper_.index.text(*token, first && token == begin);
    const auto marker =
        text ? 0 : std::find(markers.begin(), markers.end(), *token) - markers.begin();
    if (!(text ? stepper_.step(*next, *text) : stepper_.step_marker(*next, marker))) return nullptr;
  }
  return next;
}

ByteSet JsonMachine::candidates(const MachineState& state) const {
  return stepper_.candidates(own(state));
}

bool JsonMachine::is_complete(const MachineState& state) const {
  return stepper_.is_complete(own(state));
}

size_t JsonMachine::own_bytes(const MachineState& state) const { return own(state).text.size(); }

bool JsonMachine::describe(const MachineState& state, Detail detail, Key& key) const {
  return describe_state(stepper_, own(state), detail, key);
}

bool JsonMachine::fits(const MachineState& machine_state, Budget budget) const {
  const State& state = own(machine_state);
  if (tables_.spellable && !state.needs_search() &&
      (!budget.is_limited() || budget.covers(bound_of(stepper_, state)))) {
    return true;
  }
  const std::optional<Cost> found = Endings(stepper_).judge(state, budget);
  return found && budget.covers(*found);
}

int64_t JsonMachine::cost(const MachineState& state) const {
  const std::optional<Cost> found = Endings(stepper_).cost(own(state), {0, 0});
  return found ? found->tokens : kUnbounded;
}

Cost JsonMachine::base_cost(const MachineState& state) const {
  return base_cost_of(stepper_, own(state));
}

int64_t JsonMachine::full_reserve() const {
  int64_t most = 0;
  for (const int32_t node : tables_.documents) most = std::max(most, tables_.nodes[node].reserve);
  return most;
}

std::optional<std::vector<Token>> JsonMachine::ending(const MachineState& state, bool first) const {
  return Endings(stepper_).tokens(own(state), first);
}

MaskFacts JsonMachine::fill(const MachineState& state, Budget budget, bool first,
                            MaskWriter& writer) const {
  const int64_t most_steps = may_run_out_ ? tables_.mask_steps : kUnbounded;
  return MaskBuilder(tables_, *lexicon_, budget, most_steps, writer).build(own(state), first);
}

}  // namespace constrain
