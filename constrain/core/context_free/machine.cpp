#include "context_free/machine.hpp"

#include "context_free/mask_builder.hpp"

namespace constrain::context_free {
namespace {

// The cache is told of growth in steps of this, and ahead of it.
constexpr size_t kCountedAhead = 32'768;
// What only free text takes.
constexpr std::string_view kProse = "a .";

// Some bytes or one token, with all those before it.
struct History {
  // Releasing a long history one step within another would overflow the stack.
  ~History() {
    while (previous && previous.use_count() == 1)
      previous = std::shared_ptr(std::move(previous->previous));
  }

  mutable std::shared_ptr<const History> previous;
  std::string bytes;
  std::optional<Token> token;
  bool first;

  Readings applied(Stepper& stepper, const Readings& readings) const {
    return token ? stepper.after_token(readings, *token, first) : stepper.after(readings, bytes);
  }
};

// The machine's mutex guards all but the history.
struct State : MachineState {
  std::shared_ptr<const History> history;
  mutable uint64_t stepper = 0;  // Whose numbers the readings hold.
  mutable Readings readings;
};

}  // namespace

// The use of the tables for one call.
class ContextFreeMachine::Session {
 public:
  explicit Session(const ContextFreeMachine& machine)
      : machine_(machine), lock_(machine.mutex_), stepper_(machine.stepper_.lock()) {
    if (!stepper_) {
      stepper_ = std::make_shared<Stepper>(machine.language_, machine.tries(),
                                           machine.language_.most_threads);
      machine.stepper_ = stepper_, machine.counted_bytes_ = machine.replayed_bytes_ = 0;
      is_new_ = true;
    }
    begin_work();
  }
  ~Session() {
    // An exception may have left a table half written.
    const bool is_broken = std::uncaught_exceptions() > 0;
    if (!is_broken && stepper_->bytes() <= machine_.counted_bytes_) return;
    machine_.counted_bytes_ = stepper_->bytes() + kCountedAhead;
    // Tables that would come back as large, and at the very next call, are not worth dropping.
    if (has_replayed_) machine_.replayed_bytes_ = machine_.counted_bytes_;
    const size_t share = machine_.lexicon_->budget.limit() / 4;
    if (is_broken || machine_.counted_bytes_ > std::max(share, 2 * machine_.replayed_bytes_)) {
      machine_.stepper_.reset();
      machine_.cache_.store(Key(), std::make_shared<bool>(), 0);
    } else {
      machine_.cache_.store(Key(), stepper_, std::min(share, machine_.counted_bytes_));
    }
  }

  Stepper& stepper() { return *stepper_; }

  const Readings& readings(const MachineState& machine_state) {
    const auto& state = static_cast<const State&>(machine_state);
    if (state.stepper == stepper_->identity) return state.readings;
    std::vector<const History*> steps;
    for (const History* step = state.history.get(); step; step = step->previous.get())
      steps.push_back(step);
    state.readings = stepper_->start();
    has_replayed_ |= is_new_ && !steps.empty();
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      state.readings = (*step)->applied(*stepper_, state.readings);
      // Each step once found the endings that the next would build on.
      stepper_->cost(state.readings, {});
      begin_work();
    }
    state.stepper = stepper_->identity;
    return state.readings;
  }

  StatePointer after(const MachineState& state, std::string_view bytes, std::optional<Token> token,
                     bool first) {
    const auto step = std::make_shared<History>();
    step->bytes = bytes, step->token = token, step->first = first;
    const auto next = std::make_shared<State>();
    next->readings = step->applied(*stepper_, readings(state));
    if (next->readings.empty()) return nullptr;
    step->previous = static_cast<const State&>(state).history;
    for (const DocumentReading& one : next->readings.documents)
      next->own_bytes += one.state->own_bytes;
    next->history = step, next->stepper = stepper_->identity;
    return next;
  }

 private:
  void begin_work() {
    stepper_->endings.steps_left = machine_.language_.mask_steps;
    stepper_->endings.gave_up = false;
  }

  const ContextFreeMachine& machine_;
  const std::lock_guard<ForkSafeMutex> lock_;
  std::shared_ptr<Stepper> stepper_;
  bool is_new_ = false, has_replayed_ = false;
};

ContextFreeMachine::ContextFreeMachine(const Blueprint& blueprint, std::shared_ptr<Lexicon> lexicon)
    : lexicon_(std::move(lexicon)),
      language_(blueprint, lexicon_->index),
      cache_(lexicon_->budget) {
  start_ = std::make_shared<const State>();
  takes_special_tokens_ = language_.has_tokens || !language_.markers.entries().empty();
}

ContextFreeMachine::Diagnosis ContextFreeMachine::diagnose() const {
  Stepper stepper(language_, tries(), language_.most_threads);
  stepper.endings.steps_left = language_.mask_steps;
  const Readings readings = stepper.start();
  stepper.cost(readings, {});
  return {stepper.endings.gave_up, readings.empty(), stepper.endings.swallowed};
}

StatePointer ContextFreeMachine::read(const MachineState& state, std::string_view& bytes,
                                      bool stops_if_complete) const {
  // Only a custom tool's input is asked to stop, and a byte at a time is quick enough for that.
  const std::string_view taken = stops_if_complete ? bytes.substr(0, 1) : bytes;
  bytes.remove_prefix(taken.size());
  return Session(*this).after(state, taken, std::nullopt, false);
}

StatePointer ContextFreeMachine::after_tokens(const MachineState& state, const Token* begin,
                                              const Token* end, bool first) const {
  Session session(*this);
  StatePointer next = session.after(state, {}, *begin, first);
  while (next && ++begin != end) next = session.after(*next, {}, *begin, false);
  return next;
}

bool ContextFreeMachine::surely_refuses(const MachineState& state, Token token, bool first) const {
  Session session(*this);
  Stepper& stepper = session.stepper();
  Readings readings = session.readings(state);
  if (language_.markers.name(token) || !stepper.expected_tokens(readings).empty()) return false;
  const auto& text = language_.index.text(token, first);
  for (const char byte : text.value_or("")) {
    if (readings.plain.size() > kUsualReadings) return false;
    stepper.step_byte(readings, byte);
  }
  return text && readings.empty();
}

Prospects ContextFreeMachine::prospects(const MachineState& state) const {
  Session session(*this);
  const Readings& readings = session.readings(state);
  return {session.stepper().candidates(readings),
          {},
          !session.stepper().expected_tokens(readings).empty()};
}

Ban ContextFreeMachine::why_refused(const MachineState& state, uint8_t byte) const {
  Session session(*this);
  Ban ban = Ban::kGrammar;
  for (const DocumentReading& one : session.readings(state).documents) {
    ban = std::max(ban, session.stepper().document(one.terminal).why_refused(*one.state, byte));
  }
  return ban;
}

bool ContextFreeMachine::takes_eos(const MachineState& state, std::optional<Token> token) const {
  Session session(*this);
  const std::vector<Token>& eos = language_.index.eos();
  return std::any_of(eos.begin(), eos.end(), [&](Token one) {
    return one == token.value_or(one) && session.stepper().takes_eos(session.readings(state), one);
  });
}

// A key holds the whole stack, so a mask's headroom can be all of the cost, but for a document's.
bool ContextFreeMachine::describe(const MachineState& state, Detail detail, Key& key,
                                  Cost* base) const {
  Session session(*this);
  const Readings& readings = session.readings(state);
  key.add(session.stepper().identity, readings.decoder.pending() ? readings.decoder.identity() : 0);
  key.add_pair(readings.plain.size(), readings.has_dropped + 2 * readings.needs_quote);
  if (detail == Detail::kAll) key.add(readings.judged);
  for (const Reading reading : readings.plain) key.add_pair(reading.row, reading.state);
  bool is_cached = true;
  if (base) *base = {};
  for (const DocumentReading& reading : readings.documents) {
    Cost own;
    key.add_pair(reading.row, reading.terminal);
    is_cached &= session.stepper()
                     .document(reading.terminal)
                     .describe(*reading.state, detail, key, base ? &own : nullptr);
    key.add(key.size());
    if (base) *base = greater_of(*base, own);
  }
  return is_cached;
}

bool ContextFreeMachine::fits(const MachineState& state, Budget budget) const {
  Session session(*this);
  return session.stepper().fits(session.readings(state), budget);
}

Cost ContextFreeMachine::cost(const MachineState& state, Budget budget) const {
  Session session(*this);
  return session.stepper().cost(session.readings(state), budget);
}

// Outside a document, it is free text that may ramble, such as the reasoning before an answer.
OpenValues ContextFreeMachine::open_values(const MachineState& state) const {
  OpenValues open;
  if (!language_.has_documents) return open;
  Session session(*this);
  Stepper& stepper = session.stepper();
  const Readings& readings = session.readings(state);
  if (!readings.documents.empty()) {
    const DocumentReading& reading = readings.documents[0];
    open = stepper.document(reading.terminal).open_values(*reading.state);
  }
  if (!open.empty() || readings.plain.empty()) return open;
  const int64_t reserve = stepper.endings.reserve(readings.plain[0]);
  if (reserve > 0 &&
      (readings.decoder.pending() || !stepper.after({readings.plain, {}, {}}, kProse).empty())) {
    open.push_back({{-1, 0, reserve}, OpenValue::kText});
  }
  return open;
}

// The search that once found a promised one may have to be done again, if the tables have gone.
std::optional<std::vector<Token>> ContextFreeMachine::ending(
    const MachineState& state, bool first, std::optional<int64_t> promised) const {
  Session session(*this);
  const Readings& readings = session.readings(state);
  int64_t& steps_left = session.stepper().endings.steps_left;
  for (int64_t steps = language_.mask_steps;; steps = times(steps, 2)) {
    steps_left = steps;
    auto tokens = session.stepper().ending(readings, first);
    if (!promised || steps_left >= 0 ||
        (tokens && static_cast<int64_t>(tokens->size()) <= *promised))
      return tokens;
  }
}

MaskFacts ContextFreeMachine::fill(const MachineState& state, Budget budget, bool first,
                                   MaskWriter& writer) const {
  Session session(*this);
  const Readings& readings = session.readings(state);
  return MaskBuilder(session.stepper(), budget, first, writer).build(readings);
}

}  // namespace constrain::context_free
