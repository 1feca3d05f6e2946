#include "json/reserves.hpp"

#include <utility>

#include "json/machine.hpp"

namespace constrain {
namespace {

// Enough for an amount, a date, a name or a few words.
constexpr int64_t kScalarReserve = 12;
// For the first member of a container that may be empty, and for taking a dearer alternative.
constexpr int64_t kMostForChoice = 48;
// The dearest word is sought among so many of the longest.
constexpr size_t kWordsCompared = 8;
// Values that lie deeper than this get no reserve of their own.
constexpr int kDeepest = 32;

class Reserver {
 public:
  Reserver(Tables& tables, const Speller& speller, Counter& counter)
      : tables_(tables),
        speller_(speller),
        counter_(counter),
        is_begun_(tables.shapes.size()),
        is_known_(tables.nodes.size()) {}

  int64_t of_node(int32_t number) {
    Node& node = tables_.nodes[number];
    if (is_known_[number] || depth_ == kDeepest) return node.reserve;
    is_known_[number] = true;  // So a recursion finds nothing more.
    int64_t most = 0;
    for (const int32_t shape : node.cheapest_first) {
      const int64_t dearer = tables_.shapes[shape].prices[0].tokens - node.tokens;
      most = std::max(most, of_shape(shape) + std::clamp<int64_t>(dearer, 0, kMostForChoice));
    }
    return node.reserve = std::min(most + kSpacingReserve, kMostTokens);
  }

 private:
  int64_t of_shape(int32_t number) {
    Shape& shape = tables_.shapes[number];
    if (is_begun_[number]) return shape.reserve;
    is_begun_[number] = true;
    ++depth_;
    if (shape.kind == Kind::kNumber) shape.reserve = kScalarReserve;
    if (shape.kind == Kind::kText)
      shape.reserve = std::min(kScalarReserve, times(shape.text->maximum(), 3));
    if (shape.kind == Kind::kWords) shape.reserve = of_words(shape);
    if (shape.is_container()) shape.reserve = std::min(of_container(shape), kMostTokens);
    --depth_;
    return shape.reserve;
  }

  int64_t of_words(const Shape& shape) {
    if (shape.words.size() == 1) return 0;
    const std::string quote = tables_.quoted ? "\"" : "";
    int64_t most = 0;
    for (const uint32_t rank : shape.words.by_length(kWordsCompared, true)) {
      most = std::max(most, counter_.count(quote + speller_.spell(shape.words[rank]) + quote));
    }
    return std::clamp<int64_t>(most - shape.prices[0].tokens, 0, kMostTokens);
  }

  int64_t of_container(Shape& shape) {
    int64_t first_member = 0;
    const auto of_member = [&](const Member& member, int64_t around) {
      int64_t most = 0;
      for (const Option option : member) {
        most = std::max(most, of_node(option.node));
        const Node& node = tables_.nodes[option.node];
        if (node.height != kNeverFits)
          first_member = std::max(first_member, plus(node.tokens, node.reserve + around));
      }
      return most;
    };
    const auto fill_with = [&](int64_t reserve) {
      shape.filler_reserve = std::max(shape.filler_reserve, reserve);
    };
    for (Property& property : shape.properties) {
      property.reserve =
          of_member(property.member, shape.words[property.rank].size()) + kSpacingReserve;
      if (property.required) shape.required_reserve += property.reserve;
      if (!property.required) fill_with(property.reserve);
    }
    for (const KeyClass& key_class : shape.classes)
      fill_with(of_member(key_class.member, kScalarReserve) + kScalarReserve);
    for (const Member& item : shape.items) fill_with(of_member(item, 0));

    const int64_t fillers = std::max<int64_t>(shape.minimum - shape.required, 0);
    const int64_t wanted = plus(shape.required_reserve, times(fillers, shape.filler_reserve));
    return wanted > 0 || shape.maximum == 0 ? wanted : std::min(first_member, kMostForChoice);
  }

  Tables& tables_;
  const Speller& speller_;
  Counter& counter_;
  std::vector<bool> is_begun_, is_known_;
  int depth_ = 0;
};

}  // namespace

void find_reserves(Tables& tables, const Speller& speller, Counter& counter) {
  Reserver reserver(tables, speller, counter);
  for (size_t node = 0; node < tables.nodes.size(); ++node)
    reserver.of_node(static_cast<int32_t>(node));
}

OpenValues JsonMachine::open_values(const MachineState& machine_state) const {
  const State& state = own(machine_state);
  OpenValues open;
  const Frame* frame = state.frame.get();
  if (frame->reserve > 0 && state.phase == Phase::kString && !state.in_key && state.has_rule()) {
    open.push_back({{frame->room, frame->count, frame->reserve}, OpenValue::kText});
  }
  // A key counts once it is whole, and by then it is too late to leave it out.
  bool has_new_key = state.in_key || state.phase == Phase::kKey;
  for (; frame->parent && frame->parent->reserve > 0; frame = frame->parent.get()) {
    const Frame& around = *frame->parent;
    const Thread& thread = frame->threads[0];
    const int64_t members = frame->count + std::exchange(has_new_key, false);
    // Only undeclared keys make an object endless.
    if (frame->is_object && (frame->memory.empty() || thread.missing > 0)) continue;
    const int64_t needed = std::max<int64_t>(tables_.shapes[thread.shape].minimum, 1);
    open.push_back({{around.room, around.count, around.reserve}, std::max(members, needed)});
  }
  return open;
}

}  // namespace constrain
