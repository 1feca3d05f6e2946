#include "masks/state_key.hpp"

namespace constrain {
namespace {

bool describe_string(const Stepper& stepper, const State& state, bool planned, Key& key) {
  bool reads_words = false;
  for (const Scanner& scanner : state.scanners) {
    const Shape& shape = stepper.tables.shapes[scanner.shape];
    WordSpan span = scanner.span;
    key.add_pair(scanner.shape, scanner.thread << 1 | (scanner.rule != nullptr));
    if (scanner.rule) {
      const TextRule& rule = *scanner.rule;
      const bool any_room = planned && !stepper.tables.spellable;
      rule.describe(state.place(scanner), any_room ? kLongestEnding : stepper.index.reach().bytes,
                    key);
      if (planned) key.add(std::max<int64_t>(rule.minimum() - state.length, 0));
      if (!state.in_key) continue;

      const StringSet& memory = state.frame->memory;
      if (planned || stepper.key_matters(rule) ||
          (state.decoder.pending() ? memory.has_prefix(state.text) : memory.contains(state.text))) {
        return false;
      }
      key.add(scanner.key_class);
      span = shape.words.with_prefix(state.text);
    }
    reads_words |= !span.empty();
    key.add_pair(span.empty() ? 0 : span.begin, span.end - span.begin);
  }
  if (reads_words) key.add(state.offset, state.decoder.identity());
  return true;
}

void describe_frame(const Stepper& stepper, const Frame& frame, bool in_value, bool planned,
                    Key& key) {
  const Tables& tables = stepper.tables;
  const int64_t members = stepper.index.reach().commas + 2;
  key.add_pair(frame.threads.size(), frame.is_object);
  for (const Thread& thread : frame.threads) {
    const Shape& shape = tables.shapes[thread.shape];
    key.add_pair(thread.shape, in_value ? thread.node : 0);
    if (frame.is_object) {
      key.add(thread.position);
    } else if (shape.items.size() > 1) {
      key.add(std::min<int64_t>(frame.count, shape.items.size()));
    }
    if (!shape.quotas.empty()) key.add(thread.counts);
    if (shape.minimum > 0) {
      const int64_t need = std::max<int64_t>(shape.minimum - frame.count, 0);
      key.add(frame.is_object || planned ? need : std::min(need, members));
    }
    if (shape.maximum < kUnbounded) {
      key.add(std::min(shape.maximum - frame.count, thread.missing + members));
    }
  }
  for (const uint64_t word : frame.seen) key.add(word);
}

void describe_root(const State& state, const Frame& root, Key& key) {
  // No other frame's description begins with a zero.
  key.add_pair(0, state.phase == Phase::kOutline ? state.outline_state : root.resume);
}

}  // namespace

bool describe_state(const Stepper& stepper, const State& state, bool planned, Key& key) {
  const Tables& tables = stepper.tables;
  const TokenReach& reach = stepper.index.reach();
  const Frame* frame = state.frame.get();
  if (frame->guarded || frame->captures_members) return false;

  const int64_t room = planned || tables.searches
                           ? frame->room
                           : std::min<int64_t>(frame->room, tables.max_height + reach.openers);
  key.add_pair(static_cast<int>(state.phase) << 8 | static_cast<int>(state.gap) << 2 |
                   state.in_key << 1 | planned,
               static_cast<uint32_t>(room));
  key.add_pair(state.scanners.size(),
               state.phase == Phase::kString ? 0 : static_cast<uint32_t>(state.length));
  if (state.phase == Phase::kString) {
    if (!describe_string(stepper, state, planned, key)) return false;
  } else {
    for (const Scanner& scanner : state.scanners) {
      key.add(scanner.shape);
      if (state.phase != Phase::kNumber) continue;
      if (planned) {
        key.add_text(state.text);
      } else {
        tables.shapes[scanner.shape].number->describe(state.text, key);
      }
    }
  }

  bool in_value = !state.in_key && state.phase != Phase::kAfter && state.phase != Phase::kKey;
  for (int64_t closed = 0; frame->parent && (planned || closed <= reach.closers); ++closed) {
    if (frame->memory_reaches || (planned && !frame->memory.empty())) return false;
    describe_frame(stepper, *frame, in_value, planned, key);
    frame = frame->parent.get();
    in_value = true;
  }
  if (tables.outline && !frame->parent) describe_root(state, *frame, key);
  return true;
}

void describe_counters(const Stepper& stepper, const State& state, Key& key) {
  const auto counted = [](int64_t count, int64_t minimum, int64_t maximum) {
    return maximum < kUnbounded ? count : std::min(count, minimum);
  };
  for (const Scanner& scanner : state.scanners) {
    const TextRule* rule = scanner.rule;
    if (rule) key.add(counted(state.length, rule->minimum(), rule->maximum()));
  }
  const Frame* frame = state.frame.get();
  for (; frame->parent; frame = frame->parent.get()) {
    describe_frame(stepper, *frame, frame != state.frame.get(), true, key);
    for (const Thread& thread : frame->threads) {
      const Shape& shape = stepper.tables.shapes[thread.shape];
      key.add(counted(frame->count, shape.minimum, shape.maximum));
    }
  }
  describe_root(state, *frame, key);
}

int64_t ending_bound(const Stepper& stepper, const State& state) {
  const Tables& tables = stepper.tables;
  const TokenReach& reach = stepper.index.reach();
  if (tables.searches || !tables.spellable) return kUnbounded;
  // The token may open containers, and a scalar within them.
  const int64_t keys = reach.commas + 1;
  int64_t bound =
      times(reach.openers + 1, plus(tables.max_slack, times(keys, tables.max_slack_per_key)));
  for (const Frame* frame = state.frame.get(); frame->parent; frame = frame->parent.get()) {
    int64_t most = 0;
    for (const Thread& thread : frame->threads) {
      const Shape& shape = tables.shapes[thread.shape];
      const auto written = static_cast<int64_t>(frame->memory.size());
      most = std::max(most, plus(shape.slack, times(written + keys, shape.slack_per_key)));
    }
    bound = plus(bound, most);
  }
  return plus(bound, tables.outline_slack);
}

}  // namespace constrain
