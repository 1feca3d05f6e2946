#include "styled/costs.hpp"

#include <utility>

namespace constrain::styled {
namespace {

// In the steps that a mask counts: writing one ending, besides its bytes.
constexpr int64_t kEndingSteps = 32;

// The first byte of a string's rest as bare text, and how long its JSON is. Nothing at its quote.
std::optional<std::pair<uint8_t, size_t>> unescaped(std::string_view json) {
  if (json.empty() || json[0] == '"') return std::nullopt;
  if (json[0] != '\\') return std::pair(static_cast<uint8_t>(json[0]), 1);
  Decoder decoder;
  size_t length = 0;
  while (decoder.feed(json[length++], kPlain) == Decoder::Result::kPending) continue;
  return std::pair(static_cast<uint8_t>(decoder.character()), length);
}

// Whether the ending after the open scalar is the same whatever that turns out to be.
bool is_self_contained(const Tables& tables, const JsonState& state) {
  const Frame& frame = *state.frame;
  if (frame.needs_search()) return false;
  // Any more keys that the object needs for its minimum have to differ from this one.
  if (state.in_key) {
    const Thread& thread = frame.threads[state.scanners[0].thread];
    return !frame.capture && Progress(tables, frame, thread).shortfall() <= 1;
  }
  return !frame.capture ||
         (frame.is_set && !frame.is_captured && !tables.shapes[frame.threads[0].shape].pool);
}

// For a reading with no more than one scanner: whether it is in a number, or in a string that a
// rule reads.
bool is_linear(const JsonState& state) { return state.phase == Phase::kNumber || state.has_rule(); }

}  // namespace

Budget Costs::Line::within(Budget budget) const {
  if (!budget.is_limited()) return budget;
  return {budget.tokens < offset ? -1 : (budget.tokens - offset) / factor};
}

Cost Costs::cost(const Reading& reading, Budget budget) {
  if (!reading.json.needs_search()) {
    const Cost bound = rough_line(reading).at(bound_of(json_, reading.json));
    if (bound.tokens < kLongestEnding && budget.covers(bound)) return bound;
  }
  Cost least{kUnbounded};
  any_part(reading, [&](const Reading& part) {
    return keep_cheaper(least, cost_of_part(part, budget), budget);
  });
  return least;
}

Cost Costs::cost_of_part(const Reading& part, Budget budget) {
  if (!is_linear(part.json)) {
    const std::optional<MarkedText> text = ending(part);
    return {text ? splitter_.count(text->text) : kUnbounded};
  }
  const std::optional<Line> found = line(part, budget);
  if (!found) return {kUnbounded};
  const Line whole = found->with_key(part.json.offset + part.json.decoder.pending_utf8().size());
  const std::optional<Cost> bytes = endings.judge(part.json, whole.within(budget));
  return bytes ? whole.at(*bytes) : Cost{kUnbounded};
}

const std::optional<Endings::Written>& Costs::json_ending(const JsonState& state) {
  if (state.in_scalar() || known_.frame != state.frame || known_.phase != state.phase) {
    known_ = {state.frame, state.phase, endings.written(state, false)};
    steps += kEndingSteps;
  }
  return known_.ending;
}

std::optional<MarkedText> Costs::ending(const Reading& reading) {
  const std::optional<Endings::Written>& json = json_ending(reading.json);
  steps += json ? json->text.size() / 4 : 0;
  return json ? restyled(reading, json->text) : std::nullopt;
}

std::optional<Costs::Line> Costs::line(const Reading& reading, Budget budget) {
  if (!budget.is_limited() || !is_self_contained(json_.tables, reading.json))
    return rough_line(reading);
  const Scanner& scanner = reading.json.scanners[0];
  const Place place{reading.json.frame, reading.caller, reading.at,       reading.count,
                    scanner.shape,      scanner.thread, scanner.key_class};
  auto known = lines_.find(place);
  if (known == lines_.end()) known = lines_.emplace(place, exact_line(reading)).first;
  return known->second;
}

Costs::Line Costs::rough_line(const Reading& reading) const {
  int64_t offset = style_.value_tokens;
  for (const Caller* caller = reading.caller.get(); caller; caller = caller->below.get()) {
    offset += style_.value_tokens;
  }
  const Line by_bytes{style_.byte_tokens, offset};
  if (!style_.has_flat_endings) return by_bytes;
  Line by_members{1, offset + style_.byte_tokens};
  for (const Frame* frame = reading.json.frame.get(); frame; frame = frame->parent.get()) {
    uint32_t missing = 0;
    for (const Thread& thread : frame->threads) missing = std::max(missing, thread.missing);
    by_members.offset += missing * style_.value_tokens;
  }
  const int64_t bytes = reading.json.frame->closing.tokens;
  return reading.json.frame->parent && by_members.at(bytes) < by_bytes.at(bytes) ? by_members
                                                                                 : by_bytes;
}

// Each byte of the scalar counts as a token. What comes before and after it is counted as written.
std::optional<Costs::Line> Costs::exact_line(const Reading& reading) {
  Reading at_end = reading;
  std::string opening;
  for (; !program_.is_scalar_loop(at_end.at);
       at_end.at = program_[at_end.at].next, at_end.count = 0) {
    const Instruction& instruction = program_[at_end.at];
    if (instruction.operation == Operation::kText) opening += instruction.text.substr(at_end.count);
  }
  const std::string quote = reading.json.phase == Phase::kString ? "\"" : "";
  JsonState closed = reading.json;
  if (!(quote.empty() ? json_.end_anonymous_number(closed, closed.scanners[0].shape)
                      : json_.end_anonymous_string(closed))) {
    return std::nullopt;
  }
  // Where the style writes the key again, its place is marked.
  at_end.json.keeps_text = true, at_end.json.text = kMarkerPlace, at_end.json.decoder = {};
  const std::optional<Cost> bytes = endings.judge(closed, kCheapest);
  const std::optional<Endings::Written> rest = endings.written(closed, false);
  steps += 2 * kEndingSteps;
  const std::optional<MarkedText> after =
      bytes && rest ? restyled(at_end, quote + rest->text) : std::nullopt;
  if (!after) return std::nullopt;
  MarkedText before;
  style_.markers.mark(opening, before);
  const int64_t tokens = plus(splitter_.count(before.text), splitter_.count(after->text));
  const int64_t copies = std::count(after->text.begin(), after->text.end(), kMarkerPlace) -
                         static_cast<int64_t>(after->markers.size());
  const int64_t later_bytes = bytes->tokens + static_cast<int64_t>(quote.size());
  return Line{1 + copies, tokens - copies - (1 + copies) * later_bytes, copies};
}

bool Costs::suits(int32_t at, std::string_view json) const {
  const Instruction& instruction = program_[at];
  switch (instruction.operation) {
    case Operation::kCharacter: {
      const auto character = unescaped(json);
      return character && instruction.bytes.has(character->first);
    }
    case Operation::kCopy:
      return !json.empty() && instruction.bytes.has(json[0]);
    case Operation::kSplit:
      return suits(instruction.next, json) || suits(instruction.other, json);
    case Operation::kWrite:
      return starts_with(json, instruction.text);
    case Operation::kEndKey:
      return starts_with(json, "\":");
    case Operation::kBeginNumber:
      return !json.empty() && continues_number("", json[0]);
    case Operation::kEndNumber:
    case Operation::kReturn:
    case Operation::kEnd:
      return true;
    default:
      return suits(instruction.next, json);
  }
}

// Runs the program backwards: it takes the branches that write this JSON, and notes what they read.
std::optional<MarkedText> Costs::restyled(const Reading& reading, std::string_view json) const {
  std::vector<const Caller*> callers;
  for (const Caller* caller = reading.caller.get(); caller; caller = caller->below.get())
    callers.push_back(caller);
  std::vector<std::pair<int32_t, std::string>> stack;
  for (auto caller = callers.rbegin(); caller != callers.rend(); ++caller)
    stack.emplace_back((*caller)->resume, (*caller)->name);

  MarkedText marked;
  std::string piece, name = reading.name;
  std::string key(reading.json.in_key ? key_of(json_.tables, reading.json) : "");
  key += reading.json.decoder.pending_utf8();
  // Only the style's own text may be written as markers.
  const auto add_own = [&](char byte, size_t length) {
    style_.markers.mark(std::exchange(piece, ""), marked);
    marked.text += byte, key += byte, json.remove_prefix(length);
  };
  uint32_t count = reading.count;
  for (int32_t at = reading.at;; count = 0) {
    const Instruction& instruction = program_[at];
    const Operation operation = instruction.operation;
    if (operation > Operation::kBlanks && operation != Operation::kSplit &&
        operation != Operation::kCall && !suits(at, json))
      return std::nullopt;
    at = instruction.next;
    switch (operation) {
      case Operation::kText:
      case Operation::kName:
        piece +=
            std::string_view(operation == Operation::kText ? instruction.text : name).substr(count);
        break;
      case Operation::kCharacter: {
        const auto [byte, length] = *unescaped(json);
        add_own(byte, length);
        if (byte == '\n') at = instruction.other;
        break;
      }
      case Operation::kCopy:
        add_own(json[0], 1);
        break;
      case Operation::kEnd:
        style_.markers.mark(piece, marked);
        return json.empty() ? std::optional(marked) : std::nullopt;
      case Operation::kSplit:
        if (!suits(at, json)) at = instruction.other;
        break;
      case Operation::kWrite:
        json.remove_prefix(instruction.text.size()), key.clear();
        break;
      case Operation::kEndKey:
        json.remove_prefix(2), name = key;
        break;
      case Operation::kCall:
        stack.emplace_back(instruction.other, name);
        break;
      case Operation::kReturn:
        std::tie(at, name) = stack.back(), stack.pop_back();
        break;
      default:
        break;
    }
  }
}

}  // namespace constrain::styled
