// Down the stack, and through values.
#include "json/closer.hpp"

namespace constrain {
namespace {

// The cheapest word is sought among so many of the shortest.
constexpr size_t kWordsCompared = 8;
// A string that needs more characters than this is counted without being written.
constexpr int64_t kLongestCountedString = 1024;

}  // namespace

Piece Closer::counted(const State& state) {
  Piece piece;
  add_ending(piece, state);
  return piece;
}

Piece Closer::written_out(const State& state, const State& actual, int64_t most_bytes) {
  Piece piece = Piece::written_out(most_bytes);
  actual_ = &actual;
  add_ending(piece, state);
  return piece;
}

void Closer::add_ending(Piece& piece, const State& state) {
  if (state.finished()) return;
  const SmallVector<Thread, 1>& threads = state.frame->threads;
  const Thread* best = threads.begin();
  int64_t least = kUnbounded;
  for (size_t index = 0; threads.size() > 1 && index < threads.size(); ++index) {
    Piece trial;
    add_ending(trial, state, threads[index]);
    if (const int64_t tokens = counter.count(trial); tokens < least) {
      best = &threads[index], least = tokens;
    }
  }
  add_ending(piece, state, *best);
}

void Closer::add_ending(Piece& piece, const State& state, const Thread& thread) {
  const Frame& frame = *state.frame;
  if (state.phase == Phase::kAfter) return add_closing(piece, frame, thread, Place::kAfterMember);
  // A set that is below its minimum takes even the item that is due from its pool.
  const Shape* shape = frame.parent ? &tables_.shapes[thread.shape] : nullptr;
  if (state.phase == Phase::kOpened || (shape && shape->pool && frame.count <= shape->minimum)) {
    return add_closing(piece, frame, thread, Place::kBeforeMember);
  }
  if (state.phase == Phase::kColon) counter.add(piece, ":");
  add_value(piece, thread.node, frame.room);
  add_closing(piece, frame, thread, Place::kInMember);
}

void Closer::add_closing(Piece& piece, const Frame& frame, const Thread& thread, Place place) {
  if (!frame.parent) return;
  if (frame.is_object) add_members(piece, frame, thread, place);
  if (!frame.is_object) add_items(piece, frame, thread, place);
  const Closing& below = closing_after(frame.parent, thread.shape);
  if (piece.is_written_out)
    return add_closing(piece, *frame.parent, *below.thread, Place::kInMember);
  counter.add(piece, below.piece);
}

const Closer::Closing& Closer::closing_after(const std::shared_ptr<const Frame>& frame,
                                             int32_t shape) {
  const bool has_choice = frame->threads.size() > 1;
  Closing& best = closings_[{frame.get(), has_choice ? shape : 0}];
  if (best.frame) return best;
  best.frame = frame;
  int64_t least = kUnbounded;
  for (const Thread& thread : frame->threads) {
    const std::vector<int32_t>& wanted = tables_.nodes[thread.node].shapes;
    if (has_choice && !std::binary_search(wanted.begin(), wanted.end(), shape)) continue;
    Piece piece;
    add_closing(piece, *frame, thread, Place::kInMember);
    const int64_t tokens = has_choice ? counter.count(piece) : 0;
    if (!best.thread || tokens < least)
      best.thread = &thread, best.piece = std::move(piece), least = tokens;
  }
  return best;
}

void Closer::add_value(Piece& piece, int32_t node, int32_t room) {
  const Tables::Choice choice = tables_.cheapest(node, room);
  if (choice.shape < 0) return counter.skip(piece, kUnbounded);
  const Piece& text = tables_.shapes[choice.shape].price(choice.room).text;
  if (text.is_whole || !piece.is_written_out) return counter.add(piece, text);
  // A text has at least as many bytes as tokens, and a count is never several times too high.
  const int64_t looseness = tables_.spellable ? 16 : kLackingCost;
  if (choice.tokens > times(piece.most_bytes, looseness)) counter.skip(piece, kUnbounded);
  if (!piece.has_failed()) add_shape(piece, choice.shape, choice.room);
}

void Closer::add_shape(Piece& piece, int32_t number, int32_t room) {
  const Shape& shape = tables_.shapes[number];
  if (!shape.is_container()) return add_scalar(piece, shape);
  counter.add(piece, shape.kind == Kind::kObject ? "{" : "[");
  if (!shape.witness.empty()) return counter.add(piece, std::string_view(shape.witness).substr(1));
  if (shape.required == 0 && shape.minimum == 0)
    return counter.add(piece, shape.kind == Kind::kObject ? "}" : "]");
  State state = stepper_.start(0, room);
  stepper_.begin_value(state, number);
  const Frame& frame = *state.frame;
  if (frame.is_object) add_members(piece, frame, frame.threads[0], Place::kBeforeMember);
  if (!frame.is_object) add_items(piece, frame, frame.threads[0], Place::kBeforeMember);
}

void Closer::add_scalar(Piece& piece, const Shape& shape) {
  if (shape.kind < Kind::kNumber)
    return counter.add(piece, kKeywords[static_cast<int>(shape.kind)]);
  const std::string_view quote = tables_.quoted && shape.kind != Kind::kNumber ? "\"" : "";
  std::vector<std::string> choices;
  if (shape.kind == Kind::kNumber) {
    // The vocabulary may lack the first digit that comes to mind.
    choices = shape.number->endings("", tables_.spellable ? 1 : 10);
  } else if (shape.kind == Kind::kWords) {
    const size_t compared = tables_.spellable ? kWordsCompared : shape.words.size();
    for (const uint32_t rank : shape.words.by_length(compared, false)) {
      choices.push_back(stepper_.speller.spell(shape.words[rank]));
    }
  } else if (!piece.is_written_out && shape.text->shortest_ending(0, 0) > kLongestCountedString) {
    counter.add(piece, quote);
    counter.skip(piece, tables_.survey->ending_tokens(*shape.text, {0, 0, {}}, false));
    return counter.add(piece, quote);
  } else {
    stepper_.speller.any_ending(*shape.text, {0, 0, {}}, [&](const std::string& characters) {
      choices.push_back(spelled(*shape.text, characters));
      return true;
    });
  }
  if (choices.empty()) return counter.skip(piece, kUnbounded);
  const std::string* best = &choices[0];
  int64_t least = kUnbounded;
  for (size_t index = 0; choices.size() > 1 && index < choices.size(); ++index) {
    if (const int64_t tokens = counter.count(choices[index]); tokens < least)
      best = &choices[index], least = tokens;
  }
  counter.add(piece, quote), counter.add(piece, *best), counter.add(piece, quote);
}

}  // namespace constrain
