#include "styled/machine.hpp"

#include "json/identity.hpp"
#include "styled/mask_builder.hpp"

namespace constrain::styled {
namespace {

// Within a unique array, each value that may be a number or a string doubles the readings.
// This many are kept at each place of the program, so that no way to go on is lost as a whole.
constexpr size_t kMostReadings = 32;
// An object with more undeclared keys than this is not worth a place in the cache.
constexpr size_t kMostDescribedKeys = 16;
const ByteSet kTheEnd = ByteSet::of({"\xff", 1});

struct State : MachineState {
  std::vector<Reading> readings;
};

const std::vector<Reading>& readings_of(const MachineState& state) {
  return static_cast<const State&>(state).readings;
}

bool are_alike(const Tables& tables, const Reading& left, const Reading& right) {
  return left.at == right.at && left.count == right.count && left.caller == right.caller &&
         !left.json.in_scalar() &&
         identity_of(tables, left.json) == identity_of(tables, right.json);
}

// The JSON machine leaves out of its keys what no token could reach in JSON's own spelling.
bool describe_json(const constrain::Stepper& stepper, const JsonState& state, Detail detail,
                   Key& key) {
  if (detail == Detail::kAll) return describe_state(stepper, state, detail, key);
  if (Key clipped = key;
      state.phase == Phase::kString && describe_state(stepper, state, Detail::kEnding, clipped)) {
    return key = clipped, true;
  }
  key.add(0);
  if (!describe_state(stepper, state, Detail::kFuture, key)) return false;
  key.add_text(state.phase == Phase::kString || detail == Detail::kEnding ? state.text : "");
  for (const Frame* frame = state.frame.get(); frame; frame = frame->parent.get()) {
    if (frame->memory.size() > kMostDescribedKeys) return false;
    key.add_text(frame->memory.joined());
  }
  return true;
}

Style fitted_to(Style style, const Tables& tables) {
  const auto needs_members = [&](const Member& member) {
    return std::any_of(member.begin(), member.end(), [&](Option option) {
      const std::vector<int32_t>& shapes = tables.nodes[option.node].shapes;
      return std::any_of(shapes.begin(), shapes.end(),
                         [&](int32_t one) { return tables.shapes[one].required > 0; });
    });
  };
  style.has_flat_endings = !tables.has_distinct_members;
  for (const Shape& shape : tables.shapes) {
    bool is_flat = shape.minimum <= shape.required;
    for (const Property& one : shape.properties) is_flat &= !needs_members(one.member);
    for (const KeyClass& one : shape.classes) is_flat &= !needs_members(one.member);
    for (const Member& one : shape.items) is_flat &= !needs_members(one);
    style.has_flat_endings &= is_flat;
  }
  return style;
}

}  // namespace

StyledMachine::StyledMachine(std::shared_ptr<const JsonMachine> json, Style style,
                             std::shared_ptr<Lexicon> lexicon)
    : json_(std::move(json)),
      style_(fitted_to(std::move(style), json_->tables())),
      lexicon_(std::move(lexicon)),
      stepper_(*style_.program, json_->stepper()) {
  start_ = std::make_shared<const State>(State{{}, {stepper_.start()}});
  takes_special_tokens_ = !style_.markers.entries().empty();
  full_reserve_ = json_->full_reserve();
}

std::vector<Reading> StyledMachine::step(const Stepper& stepper,
                                         const std::vector<Reading>& readings, uint8_t byte,
                                         bool is_marker) const {
  std::vector<Reading> next;
  ByteSet wanted;
  wanted.add(byte);
  for (const Reading& reading : readings) {
    stepper.expand(reading, wanted, [&](const Reading& ready) {
      if (is_marker && stepper.program[ready.at].operation != Operation::kText) return;
      if (!stepper.readable(ready).has(byte)) return;
      const bool is_alive = stepper.read(next.emplace_back(ready), byte);
      const auto is_same = [&](const Reading& other) {
        return are_alike(json_->tables(), other, next.back());
      };
      if (!is_alive || std::any_of(next.begin(), next.end() - 1, is_same)) next.pop_back();
    });
  }
  if (next.size() <= kMostReadings) return next;
  std::map<std::pair<int32_t, uint32_t>, size_t> at_place;
  const auto is_surplus = [&](const Reading& reading) {
    return ++at_place[{reading.at, reading.count}] > kMostReadings;
  };
  if (std::none_of(next.begin(), next.end(), is_surplus)) return next;
  Costs costs(style_, json_->stepper());
  std::multimap<int64_t, Reading> by_cost;
  for (Reading& reading : next) by_cost.emplace(costs.cost(reading, kCheapest).tokens, reading);
  next.clear(), at_place.clear();
  for (const auto& [tokens, reading] : by_cost) {
    if (!is_surplus(reading)) next.push_back(reading);
  }
  return next;
}

StatePointer StyledMachine::read(const MachineState& state, std::string_view& bytes,
                                 bool stops_if_complete, bool is_marker) const {
  const auto next = std::make_shared<State>();
  const std::vector<Reading>* readings = &readings_of(state);
  if (bytes.empty()) next->readings = *readings;
  while (!bytes.empty()) {
    readings = &(next->readings = step(stepper_, *readings, bytes.front(), is_marker));
    if (readings->empty()) return nullptr;
    bytes.remove_prefix(1);
    if (stops_if_complete && !bytes.empty() && is_complete(*next)) break;
  }
  next->own_bytes = next->readings[0].json.text.size();
  return next;
}

StyledMachine::Translation StyledMachine::translate(std::string_view text) const {
  std::vector<std::pair<int32_t, std::string>> record;
  Stepper stepper = stepper_;
  stepper.record = &record;
  const auto json_up_to = [&](int32_t last) {
    std::vector<std::string_view> pieces;
    for (; last >= 0; last = record[last].first) pieces.push_back(record[last].second);
    std::string json;
    for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) json += *piece;
    return json;
  };
  std::vector<Reading> readings{stepper.start()};
  std::optional<int32_t> whole;
  for (size_t offset = 0; !readings.empty();
       readings = step(stepper, readings, text[offset++], false)) {
    for (auto reading = readings.rbegin(); reading != readings.rend(); ++reading) {
      stepper.expand(*reading, kTheEnd, [&](const Reading& ended) { whole = ended.written; });
    }
    if (offset == text.size()) break;
  }
  Translation found;
  if (whole) found.whole = json_up_to(*whole);
  found.certain = readings.empty() ? found.whole.value_or("") : json_up_to(readings[0].written);
  for (size_t index = 1; index < readings.size(); ++index) {
    const std::string other = json_up_to(readings[index].written);
    found.certain.erase(
        std::mismatch(found.certain.begin(), found.certain.end(), other.begin(), other.end()).first,
        found.certain.end());
  }
  return found;
}

StatePointer StyledMachine::read(const MachineState& state, std::string_view& bytes,
                                 bool stops_if_complete) const {
  return read(state, bytes, stops_if_complete, false);
}

StatePointer StyledMachine::after_tokens(const MachineState& state, const Token* begin,
                                         const Token* end, bool) const {
  StatePointer next;
  for (const MachineState* before = &state; before && begin != end; before = next.get(), ++begin) {
    const std::string* name = style_.markers.name(*begin);
    const auto& text = lexicon_->index.text(*begin, false);
    std::string_view bytes = name ? *name : text.value_or("");
    next = name || text ? read(*before, bytes, false, name != nullptr) : nullptr;
  }
  return next;
}

Ban StyledMachine::why_refused(const MachineState& state, uint8_t byte) const {
  // The JSON machine learns of a literal only once it is whole.
  const bool is_at_literal = byte > ' ' && (after(state, "true") || after(state, "false"));
  Ban ban = is_at_literal ? Ban::kValue : Ban::kGrammar;
  for (const Reading& reading : readings_of(state)) {
    // In some styles, a new line begins to close a string.
    const bool closes = byte == '\n' && reading.json.phase == Phase::kString;
    ban = std::max(ban, json_->why_refused(reading.json, closes ? '"' : byte));
  }
  return ban;
}

Prospects StyledMachine::prospects(const MachineState& state) const {
  Prospects all{{}, ByteSet::all()};
  for (const Reading& reading : readings_of(state)) {
    all.candidates |= stepper_.candidates(reading);
    const Instruction& instruction = stepper_.program[reading.at];
    ByteSet needed = instruction.needed;
    if (instruction.operation == Operation::kText) {
      needed = ByteSet::of(std::string_view(instruction.text).substr(reading.count)) |
               stepper_.program[instruction.next].needed;
    }
    if (reading.caller) needed |= stepper_.program[reading.caller->resume].needed;
    all.needed = all.needed & needed;
  }
  return all;
}

bool StyledMachine::takes_eos(const MachineState& state, std::optional<Token>) const {
  bool has_ended = false;
  for (const Reading& reading : readings_of(state)) {
    stepper_.expand(reading, kTheEnd, [&](const Reading&) { has_ended = true; });
  }
  return has_ended;
}

bool StyledMachine::describe(const MachineState& state, Detail detail, Key& key, Cost* base) const {
  if (base) *base = {};
  key.add(readings_of(state).size());
  for (const Reading& reading : readings_of(state)) {
    key.add_pair(reading.at, reading.count);
    key.add_text(reading.name);
    for (const Caller* caller = reading.caller.get(); caller; caller = caller->below.get()) {
      key.add(caller->resume + 1), key.add_text(caller->name);
    }
    key.add(0);
    if (!describe_json(json_->stepper(), reading.json, detail, key)) return false;
    key.add(key.size());
  }
  return true;
}

Cost StyledMachine::cost(const MachineState& state, Budget budget) const {
  Costs costs(style_, json_->stepper());
  Cost least{kUnbounded};
  for (const Reading& reading : readings_of(state)) {
    if (keep_cheaper(least, costs.cost(reading, budget), budget)) break;
  }
  return least;
}

// A string is open until its closing tag is whole.
OpenValues StyledMachine::open_values(const MachineState& state) const {
  std::optional<OpenValues> most;
  for (const Reading& reading : readings_of(state)) {
    const OpenValues open = json_->open_values(reading.json);
    if (!most || open.size() > most->size()) most = open;
  }
  return most.value_or(OpenValues());
}

std::optional<std::vector<Token>> StyledMachine::ending(const MachineState& state, bool,
                                                        std::optional<int64_t>) const {
  Costs costs(style_, json_->stepper());
  Splitter splitter(lexicon_->index);
  std::optional<std::vector<Token>> cheapest;
  for (const Reading& reading : readings_of(state)) {
    any_part(reading, [&](const Reading& part) {
      const std::optional<MarkedText> text = costs.ending(part);
      const int64_t tokens = text ? splitter.count(text->text) : kUnbounded;
      if (tokens < (cheapest ? static_cast<int64_t>(cheapest->size()) : kUnbounded))
        cheapest = splitter.tokens(text->markers);
      return false;
    });
  }
  return cheapest;
}

MaskFacts StyledMachine::fill(const MachineState& state, Budget budget, bool,
                              MaskWriter& writer) const {
  return MaskBuilder(style_, stepper_, *lexicon_, budget, writer).build(readings_of(state));
}

}  // namespace constrain::styled
