// Stepping between values, and through containers, numbers and keywords.
#include "json/stepper.hpp"

#include <utility>

namespace constrain {
namespace {

bool is_whitespace(uint8_t byte) { return byte == ' ' || byte == '\n' || byte == '\t'; }

State around(int32_t node, int32_t room) {
  auto root = std::make_shared<Frame>();
  root->threads.push_back({-1, node, 0, 0, {}, 0, false, 0});
  root->room = room;
  State state;
  state.frame = std::move(root);
  return state;
}

}  // namespace

State Stepper::start() const {
  State state = around(tables.root, tables.max_depth);
  if (!tables.quoted) step_value(state, '"');
  return state;
}

State Stepper::opened(int32_t shape, int32_t room) const {
  State state = around(0, room);
  begin_value(state, {shape});
  return state;
}

bool Stepper::step(State& state, uint8_t byte) const {
  if (state.phase == Phase::kString) return step_string(state, byte, tables.quoted);
  if (state.phase == Phase::kKeyword) {
    if (byte != keyword_rest(state)[0]) return false;
    ++state.length;
    const int32_t shape = state.scanners[0].shape;
    return !keyword_rest(state).empty() ||
           end_value(state, {shape}, captured_keyword(tables.shapes[shape].kind));
  }
  if (state.phase == Phase::kNumber) {
    if (continues_number(state.text, byte)) return step_number(state, byte);
    if (!end_number(state)) return false;
  }
  if (state.finished()) return false;
  if (is_whitespace(byte)) return step_gap(state, byte);
  state.gap = Gap::kEmpty;
  state.length = 0;

  const bool is_object = state.frame->is_object;
  switch (state.phase) {
    case Phase::kValue:
      return step_value(state, byte);
    case Phase::kOpened:
      if (byte == (is_object ? '}' : ']')) return end_container(state);
      if (!is_object) return begin_item(state) && step_value(state, byte);
      [[fallthrough]];
    case Phase::kKey:
      return byte == '"' && begin_key(state);
    case Phase::kColon:
      state.phase = Phase::kValue;
      return byte == ':';
    default:
      if (byte != ',') return byte == (is_object ? '}' : ']') && end_container(state);
      if (!is_object) return begin_item(state);
      // A comma is a promise of one more key.
      if (!begin_key(state)) return false;
      state.leave_scalar(Phase::kKey);
      return true;
  }
}

bool Stepper::step_gap(State& state, uint8_t byte) const {
  if (!tables.whitespace || state.gap == Gap::kFull) return false;
  if (state.gap == Gap::kEmpty) {
    state.gap = byte == ' ' ? Gap::kFull : Gap::kNewline;
    return byte != '\t';
  }
  const Gap indent = byte == ' ' ? Gap::kSpaces : Gap::kTabs;
  if (byte == '\n' || (state.gap != Gap::kNewline && state.gap != indent)) return false;
  state.gap = indent;
  return ++state.length <= tables.max_indent;
}

bool Stepper::step_value(State& state, uint8_t byte) const {
  Kind kind = Kind::kNull;
  for (; !first_bytes(kind).has(byte); kind = static_cast<Kind>(static_cast<int>(kind) + 1)) {
    if (kind == Kind::kObject) return false;
  }
  if (!begin_kind(state, kind)) return false;
  if (kind >= Kind::kArray) return true;
  return (kind == Kind::kNumber || drop_repeats(state)) &&
         (kind > Kind::kNumber || step(state, byte));
}

bool Stepper::begin_kind(State& state, Kind kind) const {
  Shapes shapes;
  for (const Thread& thread : state.frame->threads) {
    for (const int32_t number : tables.nodes[thread.node].shapes) {
      const Shape& shape = tables.shapes[number];
      if ((shape.kind == Kind::kWords ? Kind::kText : shape.kind) == kind &&
          shape.height <= state.frame->room) {
        shapes.push_back(number);
      }
    }
  }
  if (state.frame->threads.size() > 1) {
    std::sort(shapes.begin(), shapes.end());
    shapes.retain(
        [last = -1](int32_t shape) mutable { return std::exchange(last, shape) != shape; });
  }
  return !shapes.empty() && begin_value(state, shapes);
}

bool Stepper::begin_number(State& state) const {
  return (state.phase != Phase::kOpened || begin_item(state)) && begin_kind(state, Kind::kNumber) &&
         drop_repeats(state);
}

bool Stepper::begin_value(State& state, const Shapes& shapes) const {
  const Kind kind = tables.shapes[shapes[0]].kind;
  state.gap = Gap::kEmpty;
  state.length = 0;
  if (kind < Kind::kArray) {
    for (const int32_t number : shapes) {
      const Shape& shape = tables.shapes[number];
      state.scanners.push_back({shape.text.get(), 0, shape.words.all(), number, 0, 0});
    }
    state.phase = kind < Kind::kNumber    ? Phase::kKeyword
                  : kind == Kind::kNumber ? Phase::kNumber
                                          : Phase::kString;
    state.keeps_text = state.frame->capture != nullptr;
    return true;
  }

  auto frame = std::make_shared<Frame>();
  frame->parent = state.frame;
  frame->room = state.frame->room - 1;
  frame->is_object = kind == Kind::kObject;
  frame->is_captured = state.frame->capture != nullptr;
  frame->began_in_possible_repeat =
      state.frame->may_repeat() || (!state.frame->is_object && !state.frame->memory.empty());
  bool captures = frame->is_captured;
  for (const int32_t number : shapes) {
    const Shape& shape = tables.shapes[number];
    const Cost required{shape.price(state.frame->room).required};
    frame->threads.push_back({number, 0, frame->marks.size(), shape.required, required,
                              shape.required_reserve, false, 0});
    captures |= shape.unique;
    for (size_t bit = 0; !tables.orders_all_keys() && bit < shape.properties.size(); bit += 64) {
      frame->marks.push_back(0);
    }
    if (shape.pool) {
      for (const uint64_t size : shape.pool->tier_sizes) frame->marks.push_back(size);
    }
  }
  if (captures) {
    frame->capture = std::make_shared<const Capture>(
        Capture{{}, "", frame->is_captured ? state.frame->mentioned() : StringSet()});
  }
  return enter(state, std::move(frame), Phase::kOpened);
}

bool Stepper::step_number(State& state, uint8_t byte) const {
  state.text += static_cast<char>(byte);
  state.scanners.retain([&](const Scanner& scanner) {
    return tables.shapes[scanner.shape].number->live(state.text);
  });
  return drop_repeats(state);
}

bool Stepper::end_number(State& state) const {
  Shapes shapes;
  for (const Scanner& scanner : state.scanners) {
    if (tables.shapes[scanner.shape].number->accepts(state.text)) shapes.push_back(scanner.shape);
  }
  if (shapes.empty()) return false;
  return end_value(state, shapes,
                   state.frame->capture ? captured_number(state.text) : std::string());
}

bool Stepper::begin_item(State& state) const {
  const Frame& before = *state.frame;
  auto frame = std::make_shared<Frame>(before);
  frame->threads.clear();
  for (const Thread& thread : before.threads) {
    const Progress progress(tables, before, thread);
    if (before.count >= progress.shape.maximum) continue;
    for (const Option option : progress.shape.item(before.count)) {
      if (!progress.usable(option)) continue;
      const Thread next = progress.taking(option);
      const auto can_be_met = [&](const Quota& quota) {
        return quota.need(next.counts) < progress.shape.maximum - before.count;
      };
      const std::vector<Quota>& quotas = progress.shape.quotas;
      // Several quotas may need more items together than any of them does alone.
      const std::vector<Cover>& covers = progress.shape.covers;
      const bool has_room = covers.empty() || before.count + 1 < progress.shape.tuple_size()
                                ? has_only(quotas, can_be_met)
                                : covers[next.counts].items < progress.shape.maximum - before.count;
      if (has_room) frame->threads.push_back(next);
    }
  }
  ++frame->count;
  if (!enter(state, std::move(frame), Phase::kValue)) return false;
  // A comma is a promise of one more item. Up to its minimum, a set is known to have one.
  const Frame& entered = *state.frame;
  if (!state.must_differ() || entered.count <= tables.shapes[entered.threads[0].shape].minimum)
    return true;
  return tables.nodes[entered.threads[0].node].has_containers ||
         any_scalar_item(state, [](const State&) { return true; });
}

bool Stepper::end_container(State& state) const {
  const std::shared_ptr<const Frame> inner = std::move(state.frame);
  Shapes shapes;
  for (const Thread& thread : inner->threads) {
    if (Progress(tables, *inner, thread).may_close()) shapes.push_back(thread.shape);
  }
  if (shapes.empty()) return false;
  state.frame = inner->parent;
  std::string captured;
  if (inner->is_captured) captured = captured_container(*inner);
  return end_value(state, shapes, std::move(captured), inner.get());
}

bool Stepper::end_value(State& state, const Shapes& shapes, std::string captured,
                        const Frame* inner) const {
  const Frame& before = *state.frame;
  std::shared_ptr<Frame> frame;
  // With one thread, every shape that could have ended is one that it asked for.
  if (before.threads.size() > 1 || before.capture) {
    frame = std::make_shared<Frame>(before);
    const bool repeated = !before.is_object && before.memory.contains(captured);
    bool unique = false;
    frame->threads.retain([&](Thread& thread) {
      const std::vector<int32_t>& wanted = tables.nodes[std::exchange(thread.node, 0)].shapes;
      const auto is_wanted = [&](int32_t shape) {
        return std::binary_search(wanted.begin(), wanted.end(), shape);
      };
      unique |= tables.shapes[thread.shape].unique;
      thread.helps = false;
      return !(repeated && tables.shapes[thread.shape].unique) && has_any(shapes, is_wanted);
    });
    if (before.capture) {
      Capture capture = *before.capture;
      if (inner) {
        capture.mentioned = inner->mentioned();
        frame->holds_new_scalar |= inner->holds_new_scalar;
      }
      if (state.phase == Phase::kString || (state.phase == Phase::kNumber && before.is_captured)) {
        frame->holds_new_scalar |= capture.mentioned.add(captured);
      }
      if (before.is_captured) {
        const std::string place = before.is_object ? capture.key : std::to_string(before.count);
        capture.members.add(std::to_string(place.size()) + ':' + place + captured);
      }
      frame->capture = std::make_shared<const Capture>(std::move(capture));
      if (unique) {
        strike_off_item(*frame, state, captured);
        frame->memory.add(std::move(captured));
      }
    }
  }
  state.leave_scalar(Phase::kAfter);
  return !frame || enter(state, std::move(frame), Phase::kAfter);
}

bool Stepper::enter(State& state, std::shared_ptr<Frame> frame, Phase phase) const {
  SmallVector<Thread, 1>& threads = frame->threads;
  if (threads.empty()) return false;
  // Threads fork at each member that may count towards a quota, and would multiply. Those of one
  // shape are adjacent.
  if (threads.size() > 1) {
    const SmallVector<Thread, 1> all = threads;
    uint32_t index = 0, first = 0;
    threads.retain([&](const Thread& thread) {
      const uint32_t own = index++;
      if (all[first].shape != thread.shape) first = own;
      const Shape& shape = tables.shapes[thread.shape];
      for (uint32_t other = first; other < all.size() && all[other].shape == thread.shape;
           ++other) {
        if (all[other].node != thread.node || all[other].helps != thread.helps) continue;
        if (all[other].counts == thread.counts ? other < own
                                               : shape.as_good(all[other].counts, thread.counts))
          return false;
      }
      return true;
    });
  }
  threads.shrink();  // A search keeps a frame for each of what may be thousands of readings.
  assess(*frame);
  state.frame = std::move(frame);
  state.phase = phase;
  return true;
}

void Stepper::assess(Frame& frame) const {
  if (!frame.parent) return;
  if (tables.has_distinct_members) mark_searches(frame);
  Cost own;
  int64_t reserve = 0;
  for (const Thread& thread : frame.threads) {
    const Progress progress(tables, frame, thread);
    own = greater_of(own, progress.bound()), reserve = std::max(reserve, progress.reserve());
  }
  frame.closing = frame.parent->closing + own;
  frame.reserve = plus(frame.parent->reserve, reserve);
  // The bound on an unused string counts on there being few used ones. Half of them are left for
  // what one token and the ending add.
  if (frame.used() > TextRule::kMostUsed / 2) frame.closing.tokens = kUnbounded;
}

std::shared_ptr<const Frame> Stepper::only(const Frame& frame, size_t thread) const {
  auto narrowed = std::make_shared<Frame>(frame);
  narrowed->threads.keep_only(thread);
  narrowed->threads.shrink();
  if (!frame.is_captured && !tables.shapes[frame.threads[thread].shape].unique) {
    narrowed->capture = nullptr;
  }
  assess(*narrowed);
  return narrowed;
}

bool Stepper::is_complete(const State& state) const {
  if (state.frame->parent) return false;
  if (state.phase == Phase::kAfter) return true;
  if (state.phase != Phase::kNumber && (tables.quoted || state.decoder.pending())) return false;
  State ended = state;
  return state.phase == Phase::kNumber ? end_number(ended) : end_string(ended);
}

ByteSet Stepper::candidates(const State& state) const {
  static const ByteSet whitespace = ByteSet::of(" \n\t"), separators = ByteSet::of(",]}");
  static const ByteSet numeric = ByteSet::of("0123456789.eE+-");
  static const ByteSet first_items = ByteSet::of("0123456789-\"[{tfn]");
  ByteSet bytes;
  switch (state.phase) {
    case Phase::kString:
      for (const Scanner& scanner : state.scanners) {
        if (scanner.rule || state.decoder.pending()) return ByteSet::all();
        bytes |= next_bytes(tables.shapes[scanner.shape].words, scanner.span, state.offset);
      }
      return bytes;
    case Phase::kKeyword:
      return ByteSet::of(keyword_rest(state).substr(0, 1));
    case Phase::kValue:
      for (const Thread& thread : state.frame->threads) {
        bytes |= tables.nodes[thread.node].first_bytes;
      }
      break;
    case Phase::kOpened:
      bytes = state.frame->is_object ? ByteSet::of("\"}") : first_items;
      break;
    case Phase::kKey:
      bytes.add('"');
      break;
    case Phase::kColon:
      bytes.add(':');
      break;
    case Phase::kNumber:
      bytes = numeric | separators;
      break;
    case Phase::kAfter:
      if (state.finished()) return bytes;
      bytes.add(',');
      bytes.add(state.frame->is_object ? '}' : ']');
  }
  return tables.whitespace && state.gap != Gap::kFull ? bytes | whitespace : bytes;
}

}  // namespace constrain
