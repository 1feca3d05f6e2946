// Stepping through strings, as values and as keys.
#include "json/stepper.hpp"

namespace constrain {

using Result = Decoder::Result;

bool Stepper::step_string(State& state, uint8_t byte, Quoting quoted) const {
  const Result result = state.decoder.feed(byte, quoted);
  if (result == Result::kDead) return false;
  if (result == Result::kClosed) return end_string(state);

  state.scanners.retain([&](Scanner& scanner) { return advance(state, scanner, result); });
  if (result != Result::kPending) {
    ++state.length;
    state.offset += utf8_length(state.decoder.character());
    if (state.keeps_text) append_utf8(state.text, state.decoder.character());
  }
  if (state.must_differ()) {
    state.scanners.retain(
        [&](const Scanner& scanner) { return !scanner.rule || has_unused_ending(state, scanner); });
  }
  return !state.scanners.empty();
}

bool Stepper::advance(const State& state, Scanner& scanner, Result result) const {
  if (result == Result::kPending) {
    return scanner.rule ? scanner.rule->live(state.place(scanner))
                        : words_may_continue(state, scanner);
  }
  const char32_t character = state.decoder.character();
  if (scanner.rule) {
    scanner.state = scanner.rule->dfa().after(scanner.state, character);
    return scanner.rule->live(scanner.state, state.length + 1);
  }
  if ((result == Result::kShortEscape && character == '/') ||
      (result == Result::kHexEscape && !speller.word_allows_hex(character))) {
    return false;
  }
  const Words& words = tables.shapes[scanner.shape].words;
  scanner.span = words.narrow(scanner.span, state.offset, {character, character});
  return !scanner.span.empty() && any_word(state, scanner, scanner.span);
}

bool Stepper::any_word(const State& state, const Scanner& scanner, WordSpan span) const {
  const Frame& frame = *state.frame;
  if (state.in_key)
    return Progress(tables, frame, frame.threads[scanner.thread]).any_property(span);
  if (!frame.is_set) return true;
  const Words& words = tables.shapes[scanner.shape].words;
  while (!span.empty() && frame.memory.contains(words[span.begin])) ++span.begin;
  return !span.empty();
}

bool Stepper::words_may_continue(const State& state, const Scanner& scanner) const {
  const Shape& shape = tables.shapes[scanner.shape];
  const Decoder& decoder = state.decoder;
  if (decoder.escaping() && !shape.words_may_escape) return false;
  const auto possible = [&](char32_t character, WordSpan span) {
    return speller.word_allows(decoder, character) && any_word(state, scanner, span);
  };
  for (const CharacterRange range : decoder.candidates()) {
    const WordSpan span = shape.words.narrow(scanner.span, state.offset, range);
    if (shape.words.any_next(span, state.offset, possible)) return true;
  }
  return false;
}

bool Stepper::end_string(State& state) const {
  if (log && state.keeps_text) log->push_back(state.text);
  state.scanners.retain([&](const Scanner& scanner) {
    if (!scanner.rule)
      return tables.shapes[scanner.shape].words.ends_at(scanner.span, state.offset);
    return scanner.rule->accepts(scanner.state, state.length) &&
           !(state.in_key && excluded(state, scanner, state.text));
  });
  return !state.scanners.empty() && close_string(state);
}

bool Stepper::close_string(State& state) const {
  if (state.in_key) return end_key(state);
  Shapes shapes;
  for (const Scanner& scanner : state.scanners) shapes.push_back(scanner.shape);
  return end_value(state, shapes, state.text);
}

bool Stepper::begin_key(State& state) const {
  const Frame& frame = *state.frame;
  state.phase = Phase::kString;
  state.in_key = true;
  state.keeps_text = frame.is_captured;
  for (uint32_t thread = 0; thread < frame.threads.size(); ++thread) {
    const Progress progress(tables, frame, frame.threads[thread]);
    const Shape& shape = progress.shape;
    Scanner scanner{nullptr, 0, shape.words.all(), frame.threads[thread].shape, thread, 0};
    if (progress.any_property(scanner.span)) state.scanners.push_back(scanner);
    if (!progress.allows_undeclared()) continue;
    for (; scanner.key_class < shape.classes.size(); ++scanner.key_class) {
      const KeyClass& key_class = shape.classes[scanner.key_class];
      scanner.rule = key_class.rule.get();
      if (progress.usable(key_class.member) &&
          (frame.memory.size() < key_class.known_keys || has_unused_ending(state, scanner))) {
        state.scanners.push_back(scanner);
        state.keeps_text = true;
      }
    }
  }
  return !state.scanners.empty();
}

bool Stepper::end_key(State& state) const {
  const Frame& before = *state.frame;
  auto frame = std::make_shared<Frame>(before);
  frame->threads.clear();
  frame->marks.clear();
  ++frame->count;
  bool undeclared = false;
  for (const Scanner& scanner : state.scanners) {
    const Thread& thread = before.threads[scanner.thread];
    const Progress progress(tables, before, thread);
    const Shape& shape = progress.shape;
    Thread after = thread;
    uint32_t& position = after.position = shape.words.size();
    if (!tables.orders_all_keys()) {
      position = frame->marks.size();
      const uint64_t* marks = before.marks.begin() + thread.position;
      frame->marks.append(marks, marks + (shape.words.size() + 63) / 64);
    }

    const Member* member = nullptr;
    if (scanner.rule) {
      member = &shape.classes[scanner.key_class].member;
      undeclared = true;
      frame->memory_reaches |= !scanner.rule->has_many_endings(scanner.state, state.length);
    } else {
      if (!progress.any_property({scanner.span.begin, scanner.span.begin + 1})) continue;
      const uint32_t property = shape.property_of_rank[scanner.span.begin];
      member = &shape.properties[property].member;
      progress.strike_off(property, after);
      if (tables.orders_all_keys()) position = property + 1;
      if (!tables.orders_all_keys())
        frame->marks[position + property / 64] |= uint64_t{1} << property % 64;
    }
    for (const Option option : *member) {
      if (!progress.usable(option)) continue;
      const Thread next = Progress(tables, before, after).taking(option);
      const bool is_last = frame->count == shape.maximum;
      if (is_last && Progress(tables, before, next).unmet_quotas()) continue;
      frame->threads.push_back(next);
    }
  }
  if (undeclared) {
    frame->memory.add(state.text);
    frame->memory_reaches |= tables.survey->may_close_after(state.text);
  }
  if (before.is_captured) {
    Capture capture{before.capture->members, state.text, before.mentioned()};
    frame->holds_new_scalar |= capture.mentioned.add(state.text);
    frame->capture = std::make_shared<const Capture>(std::move(capture));
  }
  state.leave_scalar(Phase::kColon);
  return enter(state, std::move(frame), Phase::kColon);
}

ByteSet Stepper::next_bytes(const Words& words, WordSpan span, size_t offset) const {
  ByteSet bytes;
  if (words.ends_at(span, offset)) bytes.add('"');
  words.any_next(span, offset, [&](char32_t character, WordSpan same) {
    bytes.add(words[same.begin][offset]);
    if (speller.word_allows_escape(character)) bytes.add('\\');
    return false;
  });
  return bytes;
}

}  // namespace constrain
