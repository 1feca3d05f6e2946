#include "json/bounds.hpp"

namespace constrain {
namespace {

// The rest of a surrogate pair, after its backslash.
constexpr int64_t kBegunCharacterBytes = 11;
// A bound takes the best of so many keys.
constexpr int kKeysCompared = 4;

bool has_to_be_new(const State& state) {
  return state.in_key || state.frame->is_set || state.frame->may_repeat();
}

// From the closing quote of a key on. `thread` has the key struck off.
Cost bound_after_key(const Tables& tables, const Frame& frame, const Thread& thread,
                     const Member& member) {
  const Progress progress(tables, frame, thread);
  Cost value{kUnbounded};
  for (const Option option : member) {
    if (!progress.usable(option)) continue;
    value.tokens = std::min(value.tokens, tables.nodes[option.node].tokens);
  }
  return Cost{2} + value + progress.bound() + frame.parent->closing;
}

Cost bound_in_scalar(const Stepper& stepper, const State& state) {
  const Frame& frame = *state.frame;
  const Scanner& first = state.scanners[0];
  if (state.phase == Phase::kKeyword)
    return Cost{static_cast<int64_t>(stepper.keyword_rest(state).size())} + frame.closing;
  if (state.phase == Phase::kNumber) {
    const auto ending = stepper.number_ending(frame, first.shape, state.text);
    return Cost{ending ? static_cast<int64_t>(ending->size()) : kUnbounded} + frame.closing;
  }
  // Any one reading gives a bound. That of a rule is the quicker to find.
  for (const Scanner& scanner : state.scanners) {
    if (scanner.rule) return bound_in_string(stepper, state, scanner);
  }
  Cost best{kUnbounded};
  int left = state.in_key ? kKeysCompared : 1;
  any_word_bound(stepper, state, first, [&](uint32_t, Cost cost) {
    if (cost.tokens < best.tokens) best = cost;
    return --left == 0;
  });
  return best;
}

}  // namespace

bool any_word_bound(const Stepper& stepper, const State& state, const Scanner& scanner,
                    const std::function<bool(uint32_t, Cost)>& visit) {
  const Tables& tables = stepper.tables;
  const Frame& frame = *state.frame;
  const Shape& shape = tables.shapes[scanner.shape];
  const bool pending = state.decoder.pending();
  const auto offer = [&](uint32_t rank, auto rest) {
    if (pending &&
        !stepper.speller.continues_with(state.decoder, shape.words[rank], state.offset)) {
      return false;
    }
    return visit(
        rank,
        Cost{word_tokens(shape, rank, state.offset) + pending * kBegunCharacterBytes} + rest());
  };
  if (!state.in_key) {
    for (uint32_t rank = scanner.span.begin; rank < scanner.span.end; ++rank) {
      if (frame.is_set && frame.memory.contains(shape.words[rank])) continue;
      if (offer(rank, [&] { return Cost{1} + frame.closing; })) return true;
    }
    return false;
  }
  const Thread& thread = frame.threads[scanner.thread];
  const Progress progress(tables, frame, thread);
  return progress.any_property(scanner.span, [&](uint32_t property) {
    return offer(shape.properties[property].rank, [&] {
      Thread after = thread;
      progress.strike_off(property, after);
      return bound_after_key(tables, frame, after, shape.properties[property].member);
    });
  });
}

Cost bound_in_string(const Stepper& stepper, const State& state, const Scanner& scanner) {
  const Tables& tables = stepper.tables;
  const Frame& frame = *state.frame;
  if (frame.closing.tokens == kUnbounded) return frame.closing;
  const Cost ending{
      tables.survey->ending_tokens(*scanner.rule, state.place(scanner), has_to_be_new(state))};
  if (!state.in_key) return ending + Cost{1} + frame.closing;
  const Member& member = tables.shapes[scanner.shape].classes[scanner.key_class].member;
  return ending + bound_after_key(tables, frame, frame.threads[scanner.thread], member);
}

int64_t missing_length_tokens(const Stepper& stepper, const State& state, const Scanner& scanner) {
  return stepper.tables.survey->missing_tokens(*scanner.rule, state.length, has_to_be_new(state));
}

Cost bound_of(const Stepper& stepper, const State& state) {
  const Tables& tables = stepper.tables;
  const Frame& frame = *state.frame;
  switch (state.phase) {
    case Phase::kOpened:
    case Phase::kAfter:
      return frame.closing;
    case Phase::kKey: {
      State opened = state;
      if (!stepper.step(opened, '"')) return {kUnbounded};
      return Cost{1} + bound_in_scalar(stepper, opened);
    }
    case Phase::kColon:
    case Phase::kValue:
      break;
    default:
      return bound_in_scalar(stepper, state);
  }
  int64_t value = kUnbounded;
  if (awaits_unused_scalar(tables, state)) {
    stepper.any_scalar_item(state, [&](const State& begun) {
      value = plus(1, bound_in_scalar(stepper, begun).tokens);
      return true;
    });
    return {value};
  }
  for (const Thread& thread : frame.threads)
    value = std::min(value, tables.nodes[thread.node].tokens);
  const int64_t colon = state.phase == Phase::kColon;
  return {plus(value + colon, frame.closing.tokens)};
}

}  // namespace constrain
