// Whether a cap of ours refused a byte, and not the schema. It errs towards blaming a cap, since a
// value that one has shaped must not go unreported.
#include "json/machine.hpp"

namespace constrain {
namespace {

// Whether more room to nest in would let the thread go on in some other way here.
bool lacks_room(const Tables& tables, const State& state, const Thread& thread, uint8_t byte) {
  const Frame& frame = *state.frame;
  const auto is_too_high = [&](int32_t height) {
    return frame.room < height && height < kNeverFits;
  };
  const auto loses_shapes = [&](int32_t node) {
    return has_any(tables.nodes[node].shapes,
                   [&](int32_t shape) { return is_too_high(tables.shapes[shape].height); });
  };
  const auto is_left_out = [&](const Member& member) {
    return has_any(member, [&](Option one) { return is_too_high(tables.nodes[one.node].height); });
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
    return may_nest && has_any(item, [&](Option one) { return loses_shapes(one.node); });
  }
  const auto has_no_room = [&](const auto& key) { return is_left_out(key.member); };
  return (begins_member || state.in_key) &&
         (has_any(shape.properties, has_no_room) || has_any(shape.classes, has_no_room));
}

// Whether the byte would have been a part of a value, and not of the punctuation or the keys.
bool is_of_value(const Tables& tables, const State& state, uint8_t byte) {
  static const ByteSet kEnders = ByteSet::of(",]}) <");
  // A model that is denied an object mostly goes on to write what it would have put in that.
  if (byte == '{' && !state.in_scalar()) return false;
  const bool may_end = byte < ' ' || kEnders.has(byte);
  const Frame& frame = *state.frame;
  switch (state.phase) {
    case Phase::kString:
      return !state.in_key && byte >= ' ' && !state.decoder.escaping();
    case Phase::kNumber:
      return !may_end || !has_any(state.scanners, [&](const Scanner& one) {
        return tables.shapes[one.shape].number->accepts(state.text);
      });
    case Phase::kKeyword:
      return true;
    case Phase::kValue:  // What stands in place of a whole object or array is mostly a preamble.
      return !may_end && (frame.parent || !tables.nodes[tables.root].has_containers);
    case Phase::kOpened:
      return !may_end && !frame.is_object;
    default:
      return false;
  }
}

// Whether the byte would only have been punctuation, or more words, after a whole bare text.
bool ends_bare_text(const Stepper& stepper, const State& state, uint8_t byte) {
  static const ByteSet kMarks = ByteSet::of(" .,!?;:*");
  if (stepper.tables.quoted || !kMarks.has(byte) || !stepper.is_complete(state)) return false;
  if (byte != '.' && byte != ',') return true;
  // After a digit, these two may begin decimals.
  return !has_any(state.scanners, [&](const Scanner& one) {
    if (!one.rule) {
      const std::string& word = stepper.tables.shapes[one.shape].words[one.span.begin];
      return state.offset > 0 && word[state.offset - 1] >= '0' && word[state.offset - 1] <= '9';
    }
    State with_digit = state, with_letter = state;
    return stepper.step(with_digit, '0') && !stepper.step(with_letter, 'a');
  });
}

}  // namespace

Ban JsonMachine::why_refused(const MachineState& machine_state, uint8_t byte) const {
  const State& state = own(machine_state);
  if (ends_bare_text(stepper_, state, byte)) return Ban::kGrammar;
  const Ban by_schema = is_of_value(tables_, state, byte) ? Ban::kValue : Ban::kGrammar;
  if (state.phase == Phase::kNumber) {
    for (const Scanner& scanner : state.scanners) {
      const Ban ban = tables_.shapes[scanner.shape].number->why_refused(state.text, byte);
      if (ban != Ban::kGrammar) return ban;
    }
    return by_schema;
  }
  const auto is_cramped = [&](const Thread& one) { return lacks_room(tables_, state, one, byte); };
  return has_any(state.frame->threads, is_cramped) ? Ban::kDepth : by_schema;
}

}  // namespace constrain
