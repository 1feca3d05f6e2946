// Stepping through the text around documents.
#include "json/stepper.hpp"

namespace constrain {

bool Stepper::step_outline(State& state, uint8_t byte) const {
  const int32_t target = tables.outline->after(state.outline_state, byte);
  if (target == Outline::kNone) return begin_document(state) && step(state, byte);
  enter_outline(state, target);
  return true;
}

bool Stepper::step_marker(State& state, uint32_t marker) const {
  if (state.phase != Phase::kOutline) return false;
  const std::map<uint32_t, int32_t>& targets = (*tables.outline)[state.outline_state].markers;
  const auto target = targets.find(marker);
  if (target != targets.end()) enter_outline(state, target->second);
  return target != targets.end();
}

void Stepper::enter_outline(State& state, int32_t target) const {
  state.phase = Phase::kOutline;
  state.outline_state = target;
  // A bare text has no first byte of its own, and may be empty.
  if (!tables.quoted && (*tables.outline)[target].document != Outline::kNone) begin_document(state);
}

bool Stepper::begin_document(State& state) const {
  const Outline::Row& row = (*tables.outline)[state.outline_state];
  if (row.document == Outline::kNone) return false;
  state = start(tables.documents[row.document], tables.max_depth, row.resume);
  state.gap = Gap::kFull;  // Whitespace before it belongs to the outline.
  return tables.quoted ? step(state, row.opening) : step_value(state, '"');
}

ByteSet Stepper::document_bytes(int32_t outline_state) const {
  const Outline::Row& row = (*tables.outline)[outline_state];
  if (row.document == Outline::kNone) return {};
  const Node& node = tables.nodes[tables.documents[row.document]];
  return (row.opening.empty() ? node.first_bytes : ByteSet::all()) & ~row.bytes;
}

}  // namespace constrain
