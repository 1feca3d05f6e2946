#include "automaton/ways_out.hpp"

#include <queue>

namespace constrain {
namespace {

int64_t document_cost(const Stepper& stepper, int32_t outline_state) {
  const Tables& tables = stepper.tables;
  const Outline::Row& row = (*tables.outline)[outline_state];
  if (row.opening.empty()) return tables.nodes[tables.documents[row.document]].cost;
  State state;
  state.outline_state = outline_state;
  return stepper.begin_document(state) ? tables.max_slack : kUnbounded;
}

// In a complete vocabulary, a character that a token has begun can always be finished.
bool can_write(const TokenIndex& index, uint8_t byte) {
  return byte >= kFirstMarker || index.has_single(byte) ||
         (index.complete() && is_continuation(byte));
}

}  // namespace

// Dijkstra's algorithm, backwards from the end.
void find_ways_out(Tables& tables, const Stepper& stepper) {
  const Outline& outline = *tables.outline;
  struct Arrival {
    int32_t source;
    int16_t way;
    int64_t cost;
  };
  const int32_t end = outline.size();
  std::vector<std::vector<Arrival>> arrivals(end + 1);
  for (int32_t state = 0; state < end; ++state) {
    const Outline::Row& row = outline[state];
    if (row.accepting) arrivals[end].push_back({state, Tables::kStop, 0});
    if (row.document != Outline::kNone) {
      arrivals[row.resume == Outline::kNone ? end : row.resume].push_back(
          {state, Tables::kDocument, document_cost(stepper, state)});
    }
    for (size_t offset = 0; offset < row.targets.size(); ++offset) {
      if (row.targets[offset] == Outline::kNone) continue;
      const auto byte = static_cast<uint8_t>(row.lowest + offset);
      const bool single = byte >= kFirstMarker || stepper.index.has_single(byte);
      arrivals[row.targets[offset]].push_back({state, byte, single ? 1 : kLackingCost});
    }
  }

  // Costs saturate, and a way of that cost is a way all the same.
  std::vector<int64_t> costs(end + 1, kUnbounded + 1);
  using Entry = std::pair<int64_t, int32_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> waiting;
  tables.ways_out.assign(end, Tables::kStop);
  for (waiting.push({costs[end] = 0, end}); !waiting.empty();) {
    const auto [cost, state] = waiting.top();
    waiting.pop();
    if (cost > costs[state]) continue;
    tables.outline_slack = cost;
    for (const auto& [source, way, step] : arrivals[state]) {
      if (plus(cost, step) >= costs[source]) continue;
      tables.ways_out[source] = way;
      waiting.push({costs[source] = plus(cost, step), source});
    }
  }
  for (const int16_t way : tables.ways_out) {
    tables.spellable &= way < 0 || can_write(stepper.index, static_cast<uint8_t>(way));
  }
}

}  // namespace constrain
