#include "json/identity.hpp"

#include <map>

#include "json/bounds.hpp"

namespace constrain {
namespace {

// A likeness raises the headroom to the object's dearest member, rounded up to a step. Past the
// most, that would make too many masks count as near the limit.
constexpr int64_t kHeadroomStep = 16, kMostHeadroom = 64;
// An object with more undeclared keys than this is not worth a place in a cache.
constexpr size_t kMostDescribedKeys = 16;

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
      const bool any_room = for_ending && !is_plain(stepper, state);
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

// Nothing if some token can tell which of the object's keys are left.
std::optional<int64_t> dearest_member(const Tables& tables, const Shape& shape) {
  if (shape.kind != Kind::kObject || shape.minimum > 0 || shape.maximum < kUnbounded ||
      !shape.quotas.empty() || shape.words_may_escape) {
    return std::nullopt;
  }
  for (const KeyClass& key_class : shape.classes) {
    if (!key_class.rule->endless()) return std::nullopt;
  }
  int64_t dearest = 0;
  for (const Property& property : shape.properties) {
    const std::string& name = shape.words[property.rank];
    if (tables.survey->key_starts.has(name.empty() ? '"' : name[0])) return std::nullopt;
    for (const Option option : property.member) {
      const Node& node = tables.nodes[option.node];
      if (node.height == kNeverFits) continue;
      dearest = std::max(dearest, plus(name.size() + std::strlen("\"\":}"), node.tokens));
    }
  }
  return dearest;
}

bool has_likeness(const Tables& tables, const Frame& frame) {
  return frame.threads.size() == 1 && tables.shapes[frame.threads[0].shape].likeness >= 0;
}

// Whether the innermost container has yet to choose among its keys.
bool chooses_key(const State& state) {
  const auto has_choice = [](const Scanner& one) {
    return !one.rule && one.span.end > one.span.begin + 1;
  };
  return state.phase == Phase::kOpened || state.phase == Phase::kKey ||
         (state.in_key && has_any(state.scanners, has_choice));
}

// `open_keys` is 1 within a key, which will be one of those that are counted here.
void describe_likeness(const Tables& tables, const Frame& frame, int32_t node, uint32_t open_keys,
                       Key& key) {
  const Thread& thread = frame.threads[0];
  const Progress progress(tables, frame, thread);
  const uint32_t enough = 1 + open_keys, missing = std::min(thread.missing, enough);
  uint32_t optional = 0;
  for (size_t property = progress.shape.properties.size();
       missing < enough && optional < enough && property-- > 0;) {
    const Property& one = progress.shape.properties[property];
    optional += !one.required && !progress.written(property) && progress.usable(one.member);
  }
  // No frame has no threads, so this is never taken for what `describe_frame` adds.
  key.add_pair(0, missing << 2 | optional);
  key.add_pair(progress.shape.likeness, node);
}

bool is_in_value(const State& state) {
  return !state.in_key && state.phase != Phase::kAfter && state.phase != Phase::kKey;
}

}  // namespace

void find_likenesses(Tables& tables) {
  std::map<std::vector<uintptr_t>, int32_t> numbers;
  for (Shape& shape : tables.shapes) {
    const std::optional<int64_t> dearest = dearest_member(tables, shape);
    if (!dearest || *dearest > kMostHeadroom) continue;
    shape.next_key_tokens = (*dearest + kHeadroomStep - 1) / kHeadroomStep * kHeadroomStep;
    std::vector<uintptr_t> traits{static_cast<uintptr_t>(shape.next_key_tokens)};
    for (const KeyClass& key_class : shape.classes) {
      traits.push_back(reinterpret_cast<uintptr_t>(key_class.rule.get()));
      for (const Option option : key_class.member) traits.push_back(option.node);
    }
    shape.likeness = numbers.try_emplace(std::move(traits), numbers.size()).first->second;
  }
}

int64_t headroom_for_next_key(const Tables& tables, const State& state) {
  int64_t most = 0;
  const Frame* frame = state.frame.get();
  for (int64_t closed = 0; frame->parent && closed <= tables.survey->closers; ++closed) {
    if (has_likeness(tables, *frame))
      most = std::max(most, tables.shapes[frame->threads[0].shape].next_key_tokens);
    frame = frame->parent.get();
  }
  return most;
}

bool describe_state(const Stepper& stepper, const State& state, Detail detail, Key& key) {
  const Tables& tables = stepper.tables;
  const Frame* frame = state.frame.get();
  if (frame->needs_search() || frame->capture) return false;
  if (detail == Detail::kAll) {
    key.add(state.decoder.pending() ? state.decoder.identity() : 0), key.add_text(state.text);
    for (; frame; frame = frame->parent.get()) {
      if (frame->memory.size() > kMostDescribedKeys) return false;
      key.add(frame->count + 1), key.add_text(frame->memory.joined());
    }
    return key.add(0), describe_state(stepper, state, Detail::kFuture, key);
  }
  // Where tokens are missing, even a mask without a limit depends on the whole ending.
  if (!is_plain(stepper, state) && detail == Detail::kMask) detail = Detail::kEnding;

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
    if (whole_stack || !has_likeness(tables, *frame) || (closed == 0 && chooses_key(state))) {
      describe_frame(tables, *frame, in_value, detail, key);
    } else {
      const int32_t node = closed == 0 && in_value ? frame->threads[0].node : -1;
      describe_likeness(tables, *frame, node, closed == 0 && state.in_key, key);
    }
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
