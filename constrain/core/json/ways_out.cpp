#include "json/ways_out.hpp"

#include <queue>

namespace constrain {

using Step = WayOut::Step;

// Dijkstra's algorithm, backwards from the end. A byte counts as a token.
void find_ways_out(Tables& tables, const TokenIndex& index, Closer& closer) {
  const Outline& outline = *tables.outline;
  struct Arrival {
    int32_t source;
    WayOut way;  // With the cost of its first step alone.
  };
  const int32_t end = outline.size();
  std::vector<std::vector<Arrival>> arrivals(end + 1);
  for (int32_t state = 0; state < end; ++state) {
    const Outline::Row& row = outline[state];
    if (row.accepting) arrivals[end].push_back({state, {}});
    if (row.document != Outline::kNone) {
      Piece document;
      closer.add_document(document, state);
      const Cost cost{closer.counter.count(document),
                      tables.nodes[tables.documents[row.document]].reserve};
      arrivals[row.resume == Outline::kNone ? end : row.resume].push_back(
          {state, {Step::kDocument, 0, cost}});
    }
    for (const auto& [marker, target] : row.markers)
      arrivals[target].push_back({state, {Step::kMarker, marker, {1, 0}}});
    for (size_t offset = 0; offset < row.targets.size(); ++offset) {
      if (row.targets[offset] == Outline::kNone) continue;
      const auto byte = static_cast<uint8_t>(row.lowest + offset);
      arrivals[row.targets[offset]].push_back(
          {state, {Step::kByte, byte, {index.has_single(byte) ? 1 : kLackingCost, 0}}});
    }
  }

  // Costs saturate, and a way of that cost is a way all the same.
  std::vector<WayOut>& ways = tables.ways_out;
  ways.assign(end + 1, {Step::kStop, 0, {kUnbounded + 1, 0}});
  ways[end] = {};
  using Entry = std::pair<int64_t, int32_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> waiting;
  for (waiting.push({0, end}); !waiting.empty();) {
    const auto [tokens, state] = waiting.top();
    waiting.pop();
    if (tokens > ways[state].cost.tokens) continue;
    for (auto [source, way] : arrivals[state]) {
      way.cost = way.cost + ways[state].cost;
      if (way.cost.tokens >= ways[source].cost.tokens) continue;
      ways[source] = way;
      waiting.push({way.cost.tokens, source});
    }
  }
  for (WayOut& way : ways) {
    way.cost.tokens = std::min(way.cost.tokens, kUnbounded);
    // In a complete vocabulary, a character that a token has begun can always be finished.
    tables.spellable &= way.step != Step::kByte || index.has_single(way.symbol) ||
                        (tables.survey->complete && is_continuation(way.symbol));
  }
}

}  // namespace constrain
