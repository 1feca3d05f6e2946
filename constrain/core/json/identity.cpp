#include "json/identity.hpp"

namespace constrain {
namespace {

// A count as far as its bounds will ever care.
int64_t counted(int64_t count, int64_t minimum, int64_t maximum) {
  return maximum < kUnbounded ? count : std::min(count, minimum);
}

bool describe_string(const Stepper& stepper, const State& state, Detail detail, Key& key) {
  const bool for_ending = detail == Detail::kEnding;
  bool reads_words = false;
  for (const Scanner& scanner : state.scanners) {
    const Shape& shape = stepper.tables.shapes[scanner.shape];
    WordSpan span = scanner.span;
    key.add_pair(scanner.shape, scanner.thread << 1 | (scanner.rule != nullptr));
    if (scanner.rule) {
      const TextRule& rule = *scanner.rule;
      const bool any_room = for_ending && !stepper.tables.spellable;
      rule.describe(state.place(scanner), any_room ? kLongestEnding : stepper.index.longest_token(),
                    key);
      if (for_ending) key.add(std::max<int64_t>(rule.minimum() - state.length, 0));
      if (detail == Detail::kFuture) key.add(counted(state.length, rule.minimum(), rule.maximum()));
      if (!state.in_key) continue;

      const StringSet& memory = state.frame->memory;
      if (for_ending || stepper.key_matters(rule) ||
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

void describe_frame(const Tables& tables, const Frame& frame, bool in_value, Detail detail,
                    Key& key) {
  const int64_t members = tables.survey->commas + 2;
  key.add_pair(frame.threads.size(), frame.is_object);
  for (const Thread& thread : frame.threads) {
    const Shape& shape = tables.shapes[thread.shape];
    key.add_pair(thread.shape, in_value ? thread.node : 0);
    if (frame.is_object) {
      key.add(thread.position);
    } else if (shape.tuple_size() > 0) {
      key.add(std::min<int64_t>(frame.count, shape.items.size()));
    }
    const bool has_quotas = !shape.quotas.empty();
    if (has_quotas) key.add(thread.counts << 1 | thread.helps);
    if (shape.minimum > 0) {
      // Headroom is a difference of costs, from which the far items of a lone thread cancel.
      const bool clips =
          detail == Detail::kMask && !frame.is_object && !has_quotas && frame.threads.size() == 1;
      const int64_t need = std::max<int64_t>(shape.minimum - frame.count, 0);
      key.add(clips ? std::min(need, members) : need);
    }
    if (shape.maximum < kUnbounded) {
      const int64_t left = shape.maximum - frame.count;
      key.add(detail == Detail::kFuture || has_quotas ? left
                                                      : std::min(left, thread.missing + members));
    }
  }
  for (const uint64_t word : frame.marks) key.add(word);
}

bool is_in_value(const State& state) {
  return !state.in_key && state.phase != Phase::kAfter && state.phase != Phase::kKey;
}

}  // namespace

bool describe_state(const Stepper& stepper, const State& state, Detail detail, Key& key) {
  const Tables& tables = stepper.tables;
  const Frame* frame = state.frame.get();
  if (frame->needs_search || frame->capture) return false;
  // Where tokens are missing, even a mask without a limit depends on the whole ending.
  if (!tables.spellable && detail == Detail::kMask) detail = Detail::kEnding;

  const bool whole_stack = detail != Detail::kMask;
  const int64_t room =
      whole_stack || tables.plans
          ? frame->room
          : std::min<int64_t>(frame->room, tables.max_height + tables.survey->openers);
  key.add_pair(static_cast<int>(state.phase) << 8 | static_cast<int>(state.gap) << 1 | state.in_key,
               static_cast<uint32_t>(room));
  key.add_pair(state.scanners.size(),
               state.phase == Phase::kString ? 0 : static_cast<uint32_t>(state.length));
  if (state.phase == Phase::kString) {
    if (!describe_string(stepper, state, detail, key)) return false;
  } else {
    for (const Scanner& scanner : state.scanners) {
      key.add(scanner.shape);
      if (state.phase != Phase::kNumber) continue;
      if (detail == Detail::kEnding) {
        key.add_text(state.text);
      } else {
        tables.shapes[scanner.shape].number->describe(state.text, key);
      }
    }
  }

  bool in_value = is_in_value(state);
  for (int64_t closed = 0; frame->parent && (whole_stack || closed <= tables.survey->closers);
       ++closed) {
    if (frame->memory_reaches || (detail == Detail::kEnding && !frame->memory.empty()))
      return false;
    describe_frame(tables, *frame, in_value, detail, key);
    frame = frame->parent.get();
    in_value = true;
  }
  return true;
}

Key identity_of(const Tables& tables, const State& state) {
  const Frame& frame = *state.frame;
  Key key;
  key.add(state.phase);
  if (state.phase == Phase::kKeyword) key.add(state.scanners[0].shape, state.length);
  if (frame.capture || !frame.parent) {
    key.add(reinterpret_cast<uintptr_t>(&frame));
    return key;
  }
  key.add(reinterpret_cast<uintptr_t>(frame.parent.get()), frame.memory.version(), frame.count);
  describe_frame(tables, frame, is_in_value(state), Detail::kFuture, key);
  return key;
}

}  // namespace constrain
