#include "json/caps.hpp"

namespace constrain {
namespace {

template <typename Range, typename Test>
bool any_of(const Range& range, Test test) {
  return std::any_of(range.begin(), range.end(), test);
}

// Whether more room to nest in would let the thread go on in some other way here.
bool lacks_room(const Tables& tables, const State& state, const Thread& thread, uint8_t byte) {
  const Frame& frame = *state.frame;
  const auto is_too_high = [&](int32_t height) {
    return frame.room < height && height < kNeverFits;
  };
  const auto loses_shapes = [&](int32_t node) {
    return any_of(tables.nodes[node].shapes,
                  [&](int32_t shape) { return is_too_high(tables.shapes[shape].height); });
  };
  const auto is_left_out = [&](const Member& member) {
    return any_of(member, [&](Option one) { return is_too_high(tables.nodes[one.node].height); });
  };
  // At the cap itself any refusal counts: the model's next choice may have been a container.
  const bool may_nest = byte == '[' || byte == '{' || frame.room == 0;
  if (state.phase == Phase::kValue) return may_nest && loses_shapes(thread.node);
  if (!frame.parent) return false;

  const Shape& shape = tables.shapes[thread.shape];
  const bool begins_member = state.phase == Phase::kOpened || state.phase == Phase::kKey ||
                             (state.phase == Phase::kAfter && byte == ',');
  if (!frame.is_object) {
    const Member& item = shape.item(frame.count);
    if (state.phase != Phase::kOpened) return begins_member && is_left_out(item);
    return may_nest && any_of(item, [&](Option one) { return loses_shapes(one.node); });
  }
  const auto has_no_room = [&](const auto& key) { return is_left_out(key.member); };
  return (begins_member || state.in_key) &&
         (any_of(shape.properties, has_no_room) || any_of(shape.classes, has_no_room));
}

}  // namespace

Ban why_refused(const Tables& tables, const State& state, uint8_t byte) {
  if (state.phase == Phase::kNumber) {
    for (const Scanner& scanner : state.scanners) {
      const Ban ban = tables.shapes[scanner.shape].number->why_refused(state.text, byte);
      if (ban != Ban::kGrammar) return ban;
    }
    return Ban::kGrammar;
  }
  const auto is_cramped = [&](const Thread& one) { return lacks_room(tables, state, one, byte); };
  return any_of(state.frame->threads, is_cramped) ? Ban::kDepth : Ban::kGrammar;
}

}  // namespace constrain
